//! Read-only answers that are computed from other records.

use axum::http::StatusCode;
use deuteron_topology::{Model, Record};

use super::value::write_json;
use super::{Reply, Request, Resource, Step, Value};
use crate::error::{ApiError, Result};

pub type Row<'a> = Vec<(&'static str, Value<'a>)>;

impl Request {
    /// Refuses any parameter but `fields` and these.
    pub fn allow_filters(&self, filters: &[&str]) -> Result<()> {
        match self.query.pairs().find(|(name, _)| *name != "fields" && !filters.contains(name)) {
            Some((name, _)) => Err(ApiError::malformed(format_args!("'{name}' is no filter of this list."))),
            None => Ok(()),
        }
    }

    /// Whether a value passes a filter, which may be absent or repeated.
    pub fn admits(&self, filter: &'static str, value: impl ToString) -> bool {
        let mut wanted = self.query.all(filter).peekable();
        let text = wanted.peek().map(|_| value.to_string());
        text.is_none_or(|text| wanted.any(|wanted| wanted == text))
    }

    pub fn answer_row(&self, singular: &str, row: &Row) -> Result<Step> {
        Ok(Step::Done(Reply::wrapped(StatusCode::OK, singular, |out| write_row(row, &self.fields(), out))))
    }

    pub fn answer_rows<'a>(&self, plural: &str, rows: impl Iterator<Item = Row<'a>>) -> Result<Step> {
        Ok(Step::Done(Reply::wrapped(StatusCode::OK, plural, |out| {
            let fields = self.fields();
            out.push(b'[');
            for (index, row) in rows.enumerate() {
                out.extend((index > 0).then_some(b','));
                write_row(&row, &fields, out);
            }
            out.push(b']');
        })))
    }

    /// The record that a segment of the path names, if the caller can read it.
    pub fn record<'m, R: Record>(&self, model: &'m Model, id: &str) -> Result<&'m R> {
        let resource = self.resource::<R>()?;
        resource.read(model, &self.caller, resource.parse_id(id)?)
    }

    /// A superset of the records that the caller's project can access, found without a scan.
    pub fn candidates<'m, R: Record>(&self, model: &'m Model) -> Result<Vec<&'m R>> {
        Ok(self.resource::<R>()?.candidates(model, &self.caller))
    }

    /// Those of the records that the caller can read, as their own collection would list them.
    pub fn answer_records<R: Record>(&self, model: &Model, mut records: Vec<&R>) -> Result<Step> {
        let resource = self.resource::<R>()?;
        records.retain(|record| resource.read(model, &self.caller, record.id()).is_ok());
        let view = resource.view(&self.caller, &self.fields());
        let write = |out: &mut Vec<u8>| view.write_list(&records, model, out);
        Ok(Step::Done(Reply::wrapped(StatusCode::OK, resource.names.plural, write)))
    }

    /// As [`answer_records`](Self::answer_records), with a field that the records have only in this list.
    pub fn answer_records_with<R: Record>(
        &self,
        model: &Model,
        (name, records): (&str, Vec<(&R, Option<&str>)>),
    ) -> Result<Step> {
        let (resource, fields) = (self.resource::<R>()?, self.fields());
        let view = resource.view(&self.caller, &fields);
        let mut objects = Vec::new();
        for (record, value) in
            records.into_iter().filter(|it| resource.read(model, &self.caller, it.0.id()).is_ok())
        {
            let mut list = Vec::new();
            view.write_list(&[record], model, &mut list);
            let [mut object]: [serde_json::Map<_, _>; 1] =
                serde_json::from_slice(&list).map_err(ApiError::internal)?;
            if fields.is_empty() || fields.contains(&name) {
                object.insert(name.into(), value.into());
            }
            objects.push(object);
        }
        Ok(Step::Done(Reply::wrapped(StatusCode::OK, resource.names.plural, |out| write_json(out, &objects))))
    }

    pub(super) fn resource<R: Record>(&self) -> Result<&Resource<R>> {
        self.registry.resource().ok_or_else(ApiError::no_such_path)
    }
}

fn write_row(row: &Row, fields: &[&str], out: &mut Vec<u8>) {
    let shown = row.iter().filter(|(name, _)| fields.is_empty() || fields.contains(name));
    out.push(b'{');
    for (index, (name, value)) in shown.enumerate() {
        out.extend((index > 0).then_some(b','));
        write_json(out, name);
        out.push(b':');
        value.write(out);
    }
    out.push(b'}');
}
