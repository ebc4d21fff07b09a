//! The kernel's settings under `net`, in the calling thread's namespace.

use std::fs;
use std::io::{self, ErrorKind};

use anyhow::{Context, Result};

pub fn set(key: &str, value: &str) -> io::Result<()> {
    fs::write(format!("/proc/sys/net/{key}"), value)
}

/// For IPv6's keys, which a link lacks if the kernel or its MTU rules IPv6 out.
pub fn set_if_present(key: &str, value: &str) -> io::Result<()> {
    match set(key, value) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}

pub fn get(key: &str) -> Result<u64> {
    let read = || anyhow::Ok(fs::read_to_string(format!("/proc/sys/net/{key}"))?.trim().parse()?);
    read().with_context(|| format!("cannot read {}", name(key)))
}

/// An operator's higher value stays.
pub fn raise(key: &str, min: u64) -> Result<()> {
    change_if(get(key)? < min, key, min)
}

pub fn lower(key: &str, max: u64) -> Result<()> {
    change_if(get(key)? > max, key, max)
}

fn change_if(is_needed: bool, key: &str, value: u64) -> Result<()> {
    if is_needed {
        set(key, &value.to_string()).with_context(|| format!("cannot set {}", name(key)))?;
        tracing::info!("set {} to {value}", name(key));
    }
    Ok(())
}

fn name(key: &str) -> String {
    format!("net.{}", key.replace('/', "."))
}
