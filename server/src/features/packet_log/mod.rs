//! Logs of what security groups and firewalls accept and drop.

#[cfg(test)]
mod cost;

use axum::http::Method;
use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::features::packet_log::{Log, LogEvent, LoggedResource};
use deuteron_topology::{Id, Meta, Port, Record, SecurityGroup};

use crate::ApiError;
use crate::config::Config;
use crate::feature::{Feature, RouterDependency, ServicePlugin};
use crate::import::ImportRules;
use crate::plugins::Quotas;
use crate::policy::Defaults;
use crate::resource::{Names, Registry, Result, Transaction, Value, fields, parse};

pub(super) struct PacketLog;

impl Feature for PacketLog {
    fn service_plugin(&self) -> ServicePlugin {
        ServicePlugin {
            name: "log",
            classes: &["neutron.services.logapi.logging_plugin.LoggingPlugin"],
            router: RouterDependency::None,
        }
    }

    fn register(&self, registry: &mut Registry, quotas: &mut Quotas, _: &Config) {
        register(registry, quotas);
    }

    fn quota_defaults(&self) -> &'static [(&'static str, i32)] {
        &[("log", 100)]
    }

    fn policy_defaults(&self) -> Defaults {
        Defaults {
            ignored_rules: &["get_loggable_resources", "get_logs"],
            ..Defaults::new(include_str!("policy.yaml"))
        }
    }

    fn openapi_supplement(&self) -> Option<&'static str> {
        Some(include_str!("openapi.yaml"))
    }

    fn import_rules(&self) -> ImportRules {
        ImportRules { reported_paths: &["log/logs"], ..ImportRules::default() }
    }

    #[cfg(test)]
    fn cost_cases(&self) -> crate::cost::Cases {
        cost::cases()
    }
}

fn register(registry: &mut Registry, quotas: &mut Quotas) {
    registry
        .extension(
            "logging",
            "Logging API Extension",
            "What security groups and firewalls accept and drop can be logged.",
        )
        .optional_prefix("log")
        .route(Method::GET, "log/loggable-resources", |request, _, _| {
            request.enforce("get_loggable_resource", request.caller.project_id())?;
            let rows = [LoggedResource::SecurityGroup, LoggedResource::FirewallGroup]
                .map(|it| vec![("type", Value::name(&it))]);
            request.answer_rows("loggable_resources", rows.into_iter())
        })
        .declare(Names {
            path: "log/logs",
            singular: "log",
            plural: "logs",
            not_found: "LogResourceNotFound",
        })
        .with_defaults(blank)
        .with_name()
        .with_description()
        .with_project_and_revision()
        .attributes(fields! { Log:
            "resource_type" => logged: Text = parse::choice, create_only, required;
            "resource_id" => group: Id = parse::optional_id, create_only;
            "target_id" => port: Id = parse::optional_id, create_only;
            "event" => event: Text = parse::choice, create_only;
            "enabled" => enabled: Bool = parse::boolean;
        })
        .before_create(|tx, log, _| check(tx, log));
    quotas.count::<Log>(registry, "log");
    delete_with::<SecurityGroup>(registry);
    delete_with::<FirewallGroup>(registry);
    delete_with::<Port>(registry);
}

fn blank(tx: &Transaction, meta: Meta) -> Result<Log> {
    let (id, key, logged) = (Id::random(), tx.free_key::<Log>()?, LoggedResource::SecurityGroup);
    Ok(Log { id, meta, key, enabled: true, logged, group: None, port: None, event: LogEvent::All })
}

fn delete_with<R: Record>(registry: &mut Registry) {
    registry.extend::<R>().deleted(|tx, record| tx.delete_referrers::<Log>(record.id()));
}

fn owned<'t, R: Record>(tx: &'t Transaction, id: Id<R>) -> Result<&'t R> {
    let record = tx.find(id)?;
    tx.caller().require_owner(record, "log it").map(|()| record)
}

fn check(tx: &Transaction, log: &Log) -> Result<()> {
    let port = log.port.map(|port| owned(tx, port)).transpose()?;
    let Some(group) = log.group else { return Ok(()) };
    let has_group = match log.logged {
        LoggedResource::SecurityGroup => {
            let group = owned::<SecurityGroup>(tx, Id::new(group))?.id;
            port.is_none_or(|port| port.security.groups.contains(&group))
        }
        LoggedResource::FirewallGroup => {
            let group = owned::<FirewallGroup>(tx, Id::new(group))?.id;
            port.is_none_or(|port| port.attached.get() == Some(group))
        }
    };
    let apart =
        || ApiError::bad_request("InvalidResourceConstraint", "The target port is not in that group.");
    (has_group || tx.is_importing()).then_some(()).ok_or_else(apart)
}
