//! What a notification says, and the envelope that it travels in.

use jiff::Timestamp;
use serde_json::{Value as Json, json};
use uuid::Uuid;

use crate::access::Caller;
use crate::config::outbox::{Envelope, NotificationConfig};

impl NotificationConfig {
    /// The ids are stored with it, so that a consumer can know a message that comes twice.
    pub(crate) fn message(&self, caller: &Caller, event_type: &str, payload: Json) -> Json {
        let known = |text: &str| if text.is_empty() { Json::Null } else { text.into() };
        let who = caller.credentials();
        let now = Timestamp::now().strftime("%Y-%m-%d %H:%M:%S%.6f").to_string();
        let mut message = json!({
            "message_id": Uuid::new_v4(),
            "publisher_id": format!("network.{}", self.host),
            "event_type": event_type,
            "priority": "INFO",
            "timestamp": now,
            "_unique_id": Uuid::new_v4().simple().to_string(),
            "_context_timestamp": now,
            "_context_request_id": caller.request_id(),
            "_context_global_request_id": caller.global_request_id(),
            "_context_is_admin": who.is_admin,
            "_context_is_admin_project": who.is_admin_project,
            "_context_roles": who.roles,
            "_context_read_only": false,
            "_context_show_deleted": false,
        });
        for (names, value) in [
            (&["user", "user_id"][..], &who.user_id),
            (&["user_name"], &who.user_name),
            (&["user_domain"], &who.user_domain_id),
            (&["project", "project_id", "tenant", "tenant_id"], &who.project_id),
            (&["project_name"], &who.project_name),
            (&["project_domain"], &who.project_domain_id),
        ] {
            names.iter().for_each(|name| message[format!("_context_{name}")] = known(value));
        }
        message["payload"] = payload;
        message
    }
}

impl Envelope {
    pub(super) fn wrap(self, message: &str) -> Vec<u8> {
        match self {
            Self::None => message.into(),
            Self::Version2 => json!({"oslo.version": "2.0", "oslo.message": message}).to_string().into(),
        }
    }
}
