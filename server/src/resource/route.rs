//! Custom routes, which plugins handle themselves.

use axum::http::Method;
use deuteron_topology::Model;

use super::{Request, Step};
use crate::access::OwnedBy;
use crate::error::{ApiError, Result};

type Handler = Box<dyn Fn(&Request, &[&str], &Model) -> Result<Step> + Send + Sync>;

pub(super) struct Route {
    pub method: Method,
    pub pattern: &'static str,
    pub handler: Handler,
}

impl Request {
    /// Applies a rule of the policy to something that `project` owns.
    pub fn enforce(&self, rule: &str, project: &str) -> Result<()> {
        self.caller.enforce(rule, &OwnedBy(project))
    }
}

/// In a collection's name, Neutron takes a dash and an underscore for the same.
pub(crate) fn is_same_name(one: &str, other: &str) -> bool {
    let plain = |byte| if byte == b'_' { b'-' } else { byte };
    one.len() == other.len() && one.bytes().map(plain).eq(other.bytes().map(plain))
}

impl Route {
    fn answer(&self, request: &Request, named: &[&str], model: &Model) -> Result<Step> {
        let step = (self.handler)(request, named, model)?;
        let (collection, id) = match self.pattern.strip_suffix("/*") {
            Some(collection) => (collection, named.last().copied()),
            None => (self.pattern, None),
        };
        match request.registry.notified.get(collection) {
            Some(singular) => request.notifying(singular, id, step),
            None => Ok(step),
        }
    }

    /// The segments that stand where the pattern has `*`, if the path fits it.
    fn captures<'a>(&self, path: &[&'a str]) -> Option<Vec<&'a str>> {
        let pairs = || self.pattern.split('/').zip(path.iter().copied());
        let fits = self.pattern.split('/').count() == path.len()
            && pairs().all(|(wanted, found)| wanted == "*" || is_same_name(wanted, found));
        fits.then(|| pairs().filter(|&(wanted, _)| wanted == "*").map(|(_, found)| found).collect())
    }
}

/// Runs the first matching route. Returns `None` if no route has this path.
pub(super) fn follow(
    routes: &[Route],
    request: &Request,
    path: &[&str],
    model: &Model,
    has_other_methods: bool,
) -> Option<Result<Step>> {
    let mut fitting = routes.iter().filter_map(|route| Some((route, route.captures(path)?))).peekable();
    fitting.peek()?;
    Some(match fitting.find(|(route, _)| route.method == request.method) {
        Some((route, captures)) => route.answer(request, &captures, model),
        None if has_other_methods => return None,
        None => Err(ApiError::wrong_method()),
    })
}
