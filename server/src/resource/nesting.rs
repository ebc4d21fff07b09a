//! Collections that lie below another's records, such as `parents/*/children`.

use axum::http::Method;
use deuteron_topology::{Id, Model, Record};
use serde_json::Value as Json;
use uuid::Uuid;

use super::meta::edit_meta;
use super::{Attribute, Field, Names, Request, Resource, Value, parse};
use crate::error::Result;

/// Finds the id and the project of the parent that a path segment names. If the flag is set, the policy must
/// also let the caller read it.
type FindParent = for<'m> fn(&Request, &'m Model, &str, bool) -> Result<(Uuid, &'m str)>;

pub(super) struct Nesting {
    /// The hidden attribute that holds the parent's id.
    pub attribute: &'static str,
    find: FindParent,
    project: fn(&Model, Uuid) -> Option<&str>,
}

fn find<'m, P: Record>(
    request: &Request,
    model: &'m Model,
    id: &str,
    reads: bool,
) -> Result<(Uuid, &'m str)> {
    let parents = request.resource::<P>()?;
    let parent = match reads {
        true => request.record(model, id)?,
        false => parents.find(model, &request.caller, parents.parse_id(id)?)?,
    };
    Ok((parent.id().uuid(), parent.meta().map_or("", |meta| &meta.project_id)))
}

impl<R: Record> Resource<R> {
    /// The `*` in its path names a record of type `P`, which it links to, and whose project it takes.
    pub fn below<P: Record>(
        &mut self,
        attribute: &'static str,
        parent: fn(&R) -> Id<P>,
        set_parent: fn(&mut R, Id<P>),
    ) -> &mut Self {
        let project: fn(&Model, Uuid) -> Option<&str> =
            |model, id| Some(&model.get(Id::<P>::new(id))?.meta()?.project_id);
        self.nesting = Some(Nesting { attribute, find: find::<P>, project });
        let stored = Attribute::stored(Field::new(attribute, parse::id), set_parent);
        self.attributes([stored
            .shown(move |it, _| parent(it).into())
            .create_only()
            .reference::<P>()
            .hidden()])
            .before_create(move |tx, record, _| {
                let project = tx.get(parent(record))?.meta().map(|meta| meta.project_id.clone());
                edit_meta(record, |meta| meta.project_id = project.unwrap_or_default());
                Ok(())
            })
    }

    /// Moves the parent from the path into a filter or into the body, where other collections have it.
    pub(super) fn move_parent_into_request(
        &self,
        nesting: &Nesting,
        request: &Request,
        (parent, path): (&str, &[&str]),
        model: &Model,
    ) -> Result<Request> {
        let is_creation = request.method == Method::POST && path.is_empty();
        let (parent, project) = (nesting.find)(request, model, parent, !is_creation).or_else(|missing| {
            // As in Neutron, a role that may create none is told so, whether or not the parent exists.
            if is_creation {
                request.enforce(&self.rule("create"), request.caller.project_id())?;
            }
            Err(missing)
        })?;
        let mut request = request.clone();
        if let Some(id) = path.first() {
            let show = self.attribute(nesting.attribute).and_then(|attribute| attribute.show.as_ref());
            let found = model.get(self.parse_id(id)?).zip(show).map(|(record, show)| show(record, model, ""));
            if found != Some(Value::Id(parent)) {
                return Err(self.missing(id));
            }
        } else if is_creation {
            request.enforce(&self.rule("create"), project)?;
            let (Names { singular, plural, .. }, mut body) = (self.names, request.json()?);
            let adopt = |item: &mut Json| {
                item.as_object_mut().map(|it| it.insert(nesting.attribute.into(), parent.to_string().into()));
            };
            body.get_mut(singular).map(adopt);
            for item in body.get_mut(plural).and_then(Json::as_array_mut).into_iter().flatten() {
                adopt(if item.get(singular).is_some() { &mut item[singular] } else { item });
            }
            request.body = body.to_string().into();
        } else {
            request.query.set(nesting.attribute, parent.to_string());
        }
        Ok(request)
    }

    /// The project of the record's parent, which rules know as `ext_parent`.
    pub(super) fn parent_project<'m>(&self, record: &R, model: &'m Model) -> Option<&'m str> {
        let nesting = self.nesting.as_ref()?;
        match self.attribute(nesting.attribute)?.show.as_ref()?(record, model, "") {
            Value::Id(parent) => (nesting.project)(model, parent),
            _ => None,
        }
    }

    /// With the parent that the request names.
    pub(super) fn path_in(&self, request: &Request) -> String {
        let parent = self.nesting.as_ref().and_then(|nesting| request.query.last(nesting.attribute));
        self.names.path.replace('*', parent.unwrap_or_default())
    }
}
