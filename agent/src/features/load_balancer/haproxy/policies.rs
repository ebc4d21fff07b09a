//! L7 policies. HAProxy picks a backend only after all its other rules, whatever their order. So the first
//! policy that matches is noted in a variable, and each action asks only for that.

use deuteron_protocol::features::load_balancer::Proxy;
use deuteron_topology::Id;
use deuteron_topology::features::load_balancer::{
    Comparison, L7Action, L7Policy, L7Rule, L7Subject, Listener, Pool,
};

use super::text::{Escaped, Lines};

const REDIRECT_CODES: [u16; 5] = [301, 302, 303, 307, 308];
const DEFAULT_REDIRECT_CODE: u16 = 302;
const UNAVAILABLE: &str = "deny deny_status 503";
const HOST_NAME: &str = r#"'req.fhdr(host),regsub(":[0-9]*$","")'"#;
/// What follows the last dot of the last segment.
const FILE_TYPE: &str = r#"'path,regsub("^.*/",""),regsub("^.*[.]|^[^.]*$","")'"#;

/// Names the backend of a pool, if the plan has that pool.
pub trait Backends: FnMut(Option<Id<Pool>>) -> Option<String> {}

impl<F: FnMut(Option<Id<Pool>>) -> Option<String>> Backends for F {}

/// Returns the lines that pick backends, which must follow every `http-request` line.
pub fn render(
    lines: &mut Lines,
    proxy: &Proxy,
    listener: &Listener,
    backend: &mut impl Backends,
) -> Vec<String> {
    let mut uses = Vec::new();
    for (number, policy) in proxy.policies.iter().filter(|it| it.listener == listener.id).enumerate() {
        let rules = Vec::from_iter(proxy.rules.iter().filter(|rule| rule.policy == policy.id));
        if rules.is_empty() {
            continue;
        }
        let is_chosen = format!("{{ var(txn.policy) -m int {number} }}");
        lines.add(format_args!(
            "http-request set-var(txn.policy) int({number}) unless {{ var(txn.policy) -m found }}"
        ));
        // A line for each, since a line has room for few words.
        for rule in rules {
            lines.add(format_args!("acl {} {}", rule.id, test(rule).as_deref().unwrap_or("always_false")));
            let fails = if rule.invert { "" } else { "!" };
            lines.add(format_args!("http-request unset-var(txn.policy) if {is_chosen} {fails}{}", rule.id));
        }
        let action = match policy.action {
            L7Action::Reject => Some("deny deny_status 403".to_owned()),
            L7Action::RedirectToUrl => redirect("location", policy.redirect_url.as_deref(), policy),
            L7Action::RedirectPrefix => redirect("prefix", policy.redirect_prefix.as_deref(), policy),
            L7Action::RedirectToPool => match backend(policy.redirect_pool) {
                Some(name) => {
                    uses.push(format!("use_backend {name} if {is_chosen}"));
                    continue;
                }
                None => None,
            },
        };
        lines.add(format_args!("http-request {} if {is_chosen}", action.as_deref().unwrap_or(UNAVAILABLE)));
    }
    uses
}

fn redirect(kind: &str, target: Option<&str>, policy: &L7Policy) -> Option<String> {
    let code = policy.redirect_http_code.filter(|code| REDIRECT_CODES.contains(code));
    let target = Escaped::url(target?)?.in_log_format();
    Some(format!("redirect {kind} {target} code {}", code.unwrap_or(DEFAULT_REDIRECT_CODE)))
}

/// `None` if no request can meet it.
fn test(rule: &L7Rule) -> Option<String> {
    let key = || Escaped::argument(rule.key.as_deref()?);
    let subject = match rule.subject {
        L7Subject::HostName => format!("{HOST_NAME} -i"),
        L7Subject::Path => "path".to_owned(),
        L7Subject::FileType => FILE_TYPE.to_owned(),
        L7Subject::Header => format!("req.fhdr({})", key()?),
        L7Subject::Cookie => format!("req.cook({})", key()?),
    };
    let value = match (rule.subject, rule.comparison) {
        (L7Subject::FileType, Comparison::EqualTo) => rule.value.strip_prefix('.').unwrap_or(&rule.value),
        _ => &rule.value,
    };
    let method = match rule.comparison {
        Comparison::EqualTo if value.is_empty() => return Some(format!("{subject} -m len 0")),
        _ if value.is_empty() => return Some(format!("{subject} -m found")),
        Comparison::EqualTo => "str",
        Comparison::StartsWith => "beg",
        Comparison::EndsWith => "end",
        Comparison::Contains => "sub",
        Comparison::Regex => "reg",
    };
    Some(format!("{subject} -m {method} -- {}", Escaped::new(value)?))
}
