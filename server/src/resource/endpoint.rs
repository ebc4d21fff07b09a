//! Turns a request for a collection into an answer, or into a write that will give one.

use std::any::Any;

use axum::http::{Method, StatusCode};
use deuteron_topology::{Id, Model, Record, RecordRef};
use serde_json::Value as Json;

use super::attribute::Operation;
use super::describe::Described;
use super::import::Importable;
use super::{Input, Names, Resource, Transaction, parse};
use super::{Reply, Request, Step};
use crate::access::Caller;
use crate::error::{ApiError, Result};

const MAX_BULK: usize = 10_000;

/// A [`Resource`] whose type of record is known only at run time.
pub(crate) trait Endpoint:
    Described + Importable + super::optional::Disable + Any + Send + Sync + super::visibility::Visibility
{
    fn names(&self) -> Names;

    fn actions(&self) -> Vec<(Method, &'static str)>;

    /// The name and default text of each policy rule.
    fn rules(&self) -> Vec<(String, String)>;

    fn can_read(&self, model: &Model, caller: &Caller, record: RecordRef) -> bool;

    fn can_write(&self, model: &Model, caller: &Caller, write: &super::PlannedWrite) -> bool;

    fn has_room(&self, model: &Model, project: &str) -> bool;

    /// `path` is what follows the collection's own. One with a parent has that parent's id in front.
    fn handle(&self, request: &Request, path: &[&str], model: &Model) -> Result<Step>;
}

impl<R: Record> Endpoint for Resource<R> {
    fn names(&self) -> Names {
        self.names
    }

    fn actions(&self) -> Vec<(Method, &'static str)> {
        self.actions.iter().map(|(method, name, _)| (method.clone(), *name)).collect()
    }

    fn rules(&self) -> Vec<(String, String)> {
        self.declared_rules()
    }

    fn can_read(&self, model: &Model, caller: &Caller, record: RecordRef) -> bool {
        record.id().is_some_and(|id| self.read(model, caller, id).is_ok())
    }

    fn can_write(&self, model: &Model, caller: &Caller, write: &super::PlannedWrite) -> bool {
        self.permits(model, caller, write)
    }

    fn has_room(&self, model: &Model, project: &str) -> bool {
        self.has_room.as_ref().is_none_or(|has_room| has_room(model, project))
    }

    fn handle(&self, request: &Request, path: &[&str], model: &Model) -> Result<Step> {
        match (&self.nesting, path) {
            (Some(nesting), [parent, path @ ..]) => self.answer(
                &self.move_parent_into_request(nesting, request, (parent, path), model)?,
                path,
                model,
            ),
            _ => self.with_seeds(model, |model| self.answer(request, path, model)),
        }
    }
}

impl<R: Record> Resource<R> {
    fn answer(&self, request: &Request, path: &[&str], model: &Model) -> Result<Step> {
        let step = match (&request.method, path) {
            (&Method::GET, []) => self.ensure_default_and_list(request, model),
            (&Method::POST, []) if self.blank.is_some() => self.create(request),
            (&Method::GET, [id]) => {
                let record = self.read(model, &request.caller, self.parse_id(id)?)?;
                Ok(Step::Done(self.show(model, &request.caller, record, &request.fields())))
            }
            (&Method::PUT, [id]) => self.update(request, self.parse_id(id)?),
            (&Method::DELETE, [id]) => {
                let id = self.parse_id(id)?;
                let asked = self.cascade.zip(request.query.last("cascade"));
                let cascade =
                    asked.map(|(cascade, flag)| Ok(parse::boolean(&flag.into())?.then_some(cascade)));
                let cascade = cascade.unwrap_or(Ok::<_, ApiError>(None))?;
                Self::write_to(request, id, self.rule("delete"), Input::default(), move |tx, _| {
                    cascade.iter().try_for_each(|cascade| cascade(tx, id))?;
                    tx.delete(id).map(|()| Reply::empty(StatusCode::NO_CONTENT))
                })
            }
            (_, [] | [_]) => Err(ApiError::wrong_method()),
            (_, [id, "tags"]) if self.has_tags => self.all_tags(request, model, self.parse_id(id)?),
            (_, [id, "tags", tag]) if self.has_tags => self.one_tag(request, model, self.parse_id(id)?, tag),
            (_, [id, action]) => self.run_action(request, id, action),
            _ => Err(ApiError::no_such_path()),
        };
        self.notifying(request, path, step?)
    }

    fn show(&self, model: &Model, caller: &Caller, record: &R, fields: &[&str]) -> Reply {
        let view = self.view(caller, fields);
        Reply::wrapped(StatusCode::OK, self.names.singular, |out| view.write(record, model, out))
    }

    fn ensure_default_and_list(&self, request: &Request, model: &Model) -> Result<Step> {
        let named = request.query.all("project_id").chain(request.query.all("tenant_id")).next();
        let allowed = |project: &&str| {
            parse::text(&(*project).into()).is_ok() && request.caller.require_project(project).is_ok()
        };
        let project = named.filter(allowed).unwrap_or(request.caller.project_id());
        let Some((_, create_default)) =
            self.project_default.filter(|(has_default, _)| !has_default(model, project))
        else {
            return self.list(request, model).map(Step::Done);
        };
        let (request, project) = (request.clone(), project.to_owned());
        Ok(Step::Write(Box::new(move |tx| {
            create_default(tx, &project)?;
            tx.resource::<R>()?.list(&request, tx.model())
        })))
    }

    fn create(&self, request: &Request) -> Result<Step> {
        let Names { singular, plural, .. } = self.names;
        let body = request.json()?;
        let parse = |json| self.parse(json, Operation::Create);
        let Some(items) = body.get(plural) else {
            let input = parse(self.unwrap(&body)?)?;
            return Ok(Step::Write(Box::new(move |tx| {
                let id = tx.create::<R>(&input)?;
                tx.run_deferred()?;
                let record = tx.get(id)?;
                let view = tx.resource::<R>()?.view(tx.caller(), &[]).of_creation().answering(&input);
                Ok(Reply::wrapped(StatusCode::CREATED, singular, |out| view.write(record, tx.model(), out)))
            })));
        };

        let items = items.as_array().filter(|items| (1..=MAX_BULK).contains(&items.len()));
        let items = items.ok_or_else(|| {
            ApiError::malformed(format_args!("'{plural}' must list 1 to {MAX_BULK} objects."))
        })?;
        let inputs = items.iter().map(|item| parse(item.get(singular).unwrap_or(item)));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        Ok(Step::Write(Box::new(move |tx| {
            let ids = inputs.iter().map(|input| tx.create::<R>(input)).collect::<Result<Vec<_>>>()?;
            tx.run_deferred()?;
            let records = ids.into_iter().map(|id| tx.get(id)).collect::<Result<Vec<_>>>()?;
            let view = tx.resource::<R>()?.view(tx.caller(), &[]).of_creation();
            Ok(Reply::wrapped(StatusCode::CREATED, plural, |out| view.write_list(&records, tx.model(), out)))
        })))
    }

    fn update(&self, request: &Request, id: Id<R>) -> Result<Step> {
        let input = self.parse(self.unwrap(&request.json()?)?, Operation::Update)?;
        let singular = self.names.singular;
        Self::write_to(request, id, self.rule("update"), input, move |tx, input| {
            tx.update(id, input)?;
            tx.run_deferred()?;
            let (record, view) = (tx.get(id)?, tx.resource::<R>()?.view(tx.caller(), &[]).answering(input));
            Ok(Reply::wrapped(StatusCode::OK, singular, |out| view.write(record, tx.model(), out)))
        })
    }

    fn run_action(&self, request: &Request, id: &str, name: &str) -> Result<Step> {
        let mut named = self.actions.iter().filter(|(_, known, _)| *known == name).peekable();
        named.peek().ok_or_else(ApiError::no_such_path)?;
        let &(.., action) =
            named.find(|(method, ..)| *method == request.method).ok_or_else(ApiError::wrong_method)?;
        let id = self.parse_id(id)?;
        let body = if request.body.is_empty() { Json::Null } else { request.json()? };
        Self::write_to(request, id, name.into(), Input::default(), move |tx, _| {
            Ok(Reply::json(StatusCode::OK, &action(tx, id, &body)?))
        })
    }

    fn unwrap<'a>(&self, body: &'a Json) -> Result<&'a Json> {
        let singular = self.names.singular;
        body.get(singular)
            .ok_or_else(|| ApiError::malformed(format_args!("The body must be {{\"{singular}\": {{...}}}}.")))
    }

    /// A write to one record, which `rule` must allow with this input, and `If-Match` must describe.
    pub(super) fn write_to(
        request: &Request,
        id: Id<R>,
        rule: String,
        input: Input,
        write: impl FnOnce(&mut Transaction, &Input) -> Result<Reply> + Send + 'static,
    ) -> Result<Step> {
        let required = request.required_revision()?;
        Ok(Step::Write(Box::new(move |tx| {
            tx.resource::<R>()?.authorize(tx.model(), tx.caller(), id, &rule, &input)?;
            let record = tx.get(id)?;
            if let (Some(required), Some(meta)) = (required, record.meta())
                && required != meta.revision_number
            {
                let message = format!("The revision number is {}, not {required}.", meta.revision_number);
                return Err(ApiError::new(
                    StatusCode::PRECONDITION_FAILED,
                    "RevisionNumberConstraintFailed",
                    message,
                ));
            }
            write(tx, &input)
        })))
    }
}
