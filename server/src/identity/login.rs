//! How to ask Keystone for a token, from the option names that all OpenStack software shares.

use std::fmt;

use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{StatusCode, Url};
use serde_json::{Value as Json, json};

#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    /// Tokens are both issued and validated here.
    pub url: Url,
    /// It holds the secret.
    pub body: Json,
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a login at {}", self.url)
    }
}

/// The option at fault, and what is wrong with it.
pub type BadOption = (&'static str, &'static str);

impl Login {
    pub const OPTIONS: [&str; 17] = [
        "auth_url",
        "auth_type",
        "username",
        "user_id",
        "password",
        "user_domain_id",
        "user_domain_name",
        "project_id",
        "project_name",
        "tenant_id",
        "tenant_name",
        "project_domain_id",
        "project_domain_name",
        "default_domain_id",
        "default_domain_name",
        "application_credential_id",
        "application_credential_secret",
    ];

    /// `option` gives the value of one of [`Self::OPTIONS`].
    pub fn new(option: impl Fn(&str) -> Option<String>) -> Result<Self, BadOption> {
        let required = |name| option(name).ok_or((name, "it must be set to log in to Keystone"));
        let url = Self::tokens_url(&required("auth_url")?).map_err(|reason| ("auth_url", reason))?;
        let domain = |of: &str| {
            let by = |key: &str| Some(json!({key: option(&format!("{of}_domain_{key}"))?}));
            by("id").or_else(|| by("name"))
        };
        let domain = |of| domain(of).or_else(|| domain("default")).unwrap_or(json!({"id": "default"}));
        let auth = match option("auth_type").as_deref() {
            None | Some("password" | "v3password") => {
                let mut user = match option("user_id") {
                    Some(id) => json!({"id": id}),
                    None => json!({"name": required("username")?, "domain": domain("user")}),
                };
                user["password"] = required("password")?.into();
                let project = match option("project_id").or_else(|| option("tenant_id")) {
                    Some(id) => json!({"id": id}),
                    None => {
                        let name =
                            required("project_name").or_else(|bad| option("tenant_name").ok_or(bad))?;
                        json!({"name": name, "domain": domain("project")})
                    }
                };
                json!({"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": project}})
            }
            Some("v3applicationcredential") => {
                let (id, secret) =
                    (required("application_credential_id")?, required("application_credential_secret")?);
                let credential = json!({"id": id, "secret": secret});
                json!({"identity": {"methods": ["application_credential"], "application_credential": credential}})
            }
            Some(_) => return Err(("auth_type", "expected password or v3applicationcredential")),
        };
        Ok(Self { url, body: json!({"auth": auth}) })
    }

    /// The token in Keystone's answer to a POST of the body.
    pub fn token_in(status: StatusCode, headers: &HeaderMap) -> Result<HeaderValue, String> {
        let issued = headers.get("x-subject-token").filter(|_| status.is_success());
        let mut token = issued.ok_or_else(|| format!("Keystone answered {status} to the login"))?.clone();
        token.set_sensitive(true);
        Ok(token)
    }

    pub fn tokens_url(auth_url: &str) -> Result<Url, &'static str> {
        let root = auth_url.trim_end_matches('/').trim_end_matches("/v3");
        match Url::parse(&format!("{root}/v3/auth/tokens?nocatalog")) {
            Ok(url) if matches!(url.scheme(), "http" | "https") && url.password().is_none() => Ok(url),
            _ => Err("expected a URL such as http://controller:5000/v3"),
        }
    }
}
