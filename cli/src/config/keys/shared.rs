//! The keys that several sections, or both commands, have.

use super::{Key, keys};

pub fn logging() -> Vec<Key> {
    keys! {
        ["DEFAULT"]
        debug = "false" "Also logs each request, the records that it changes and the flows that follow. The flag is `--debug`."
        use_json = "false" "Writes the log as one JSON object a line. The flag is `--log-format`."
    }
}

pub fn client_tls(section: &'static str) -> Vec<Key> {
    keys! {
        [section]
        cafile ~ "The system's authorities" "The authorities that the other side's certificate is checked against."
        certfile "A client certificate to show."
        keyfile "The key of `certfile`."
        insecure = "false" "Accepts any certificate from the other side."
    }
}

/// An account in Keystone.
pub fn login(section: &'static str) -> Vec<Key> {
    keys! {
        [section]
        auth_section "Another section that holds the keys of the account."
        auth_url "The URL of Keystone."
        auth_type = "password" "`password` or `v3applicationcredential`. Outside `[keystone_authtoken]`, `none` sends no token."
        username "The account's user."
        user_id "The user's id, in place of its name."
        password "The user's password."
        user_domain_name "The name of the user's domain."
        user_domain_id = "default" "The id of the user's domain."
        project_name "The account's project."
        project_id "The project's id, in place of its name."
        tenant_name "An older spelling of `project_name`."
        tenant_id "An older spelling of `project_id`."
        project_domain_name "The name of the project's domain."
        project_domain_id = "default" "The id of the project's domain."
        default_domain_name "The domain of both the user and the project, by name."
        default_domain_id "The domain of both the user and the project, by id."
        application_credential_id "The id of an application credential."
        application_credential_secret "The secret of that credential."
    }
}

/// How to find and call another OpenStack service.
pub fn service(section: &'static str) -> Vec<Key> {
    let endpoint = keys! {
        [section]
        endpoint_override ~ "From the catalogue" "The service's URL."
        endpoint_type = "public" "Which of the catalogue's endpoints to use: `public`, `internal` or `admin`."
        valid_interfaces "Another spelling of `endpoint_type`."
        interface "Another spelling of `endpoint_type`."
        region_name ~ "Any" "The endpoint's region."
        timeout = "30" "The seconds that each request may take."
    };
    [login(section), endpoint, client_tls(section)].concat()
}
