//! Paths that are no collection of records, which plugins answer by themselves.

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

impl Route {
    /// The segments that stand where the pattern has `*`, if the path fits it.
    fn captures<'a>(&self, path: &[&'a str]) -> Option<Vec<&'a str>> {
        let pairs = || self.pattern.split('/').zip(path.iter().copied());
        let fits = self.pattern.split('/').count() == path.len()
            && pairs().all(|(wanted, found)| wanted == "*" || wanted == found);
        fits.then(|| pairs().filter(|&(wanted, _)| wanted == "*").map(|(_, found)| found).collect())
    }
}

/// The first route that fits answers. Nothing if none has this path.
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
        Some((route, captures)) => (route.handler)(request, &captures, model),
        None if has_other_methods => return None,
        None => Err(ApiError::wrong_method()),
    })
}
