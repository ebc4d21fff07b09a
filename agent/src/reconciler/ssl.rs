//! Gives the switch this node's key. It has one for all of its bridges, and rereads the files when they change.

use deuteron_ovsdb::{Operation, Row};

use crate::KeyFolder;
use crate::switch::{Root, Ssl, Switch};
use crate::transaction::Transaction;

pub fn reconcile(transaction: &mut Transaction, switch: &Switch, keys: &KeyFolder) {
    let [identity, authority] = [keys.identity(), keys.authority()].map(|path| path.display().to_string());
    let present = switch.roots.values().find_map(|root| switch.ssl.get(root.ssl.as_ref()?));
    let is_correct = |ssl: &Ssl| {
        [&ssl.private_key, &ssl.certificate, &ssl.ca_cert] == [&identity, &identity, &authority]
            && !ssl.bootstrap_ca_cert
    };
    if present.is_some_and(is_correct) {
        return;
    }
    let previous = present.map(|ssl| format!(", in the place of {}", ssl.certificate)).unwrap_or_default();
    transaction.steps.push(format!("use the certificate {identity}{previous}"));
    let row = Row::new().with("private_key", &identity).with("certificate", &identity);
    let row = transaction.insert::<Ssl>(row.with("ca_cert", authority));
    transaction.operations.push(Operation::update::<Root>(Row::new(), Row::new().with("ssl", row)));
}
