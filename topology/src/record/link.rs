//! What records point at, and are looked up by.

use uuid::Uuid;

use crate::{Id, Kind, Record, RecordRef};

/// A record of one kind, or a piece of text. Text never equals a record's link, whatever it spells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    uuid: Uuid,
    /// The code of the record's kind. The model holds several links for each record, so they are small.
    kind: Option<u8>,
    variant: u8,
}

impl Link {
    /// What a record points at while every project can see it.
    pub const EVERYONE: Self = Self::number(u128::MAX);

    pub const fn number(number: u128) -> Self {
        Self { uuid: Uuid::from_u128(number), kind: None, variant: 0 }
    }

    /// `family` keeps equal texts of different meanings apart.
    pub fn text(family: &str, text: &str) -> Self {
        Self::number(Id::<()>::derived(family, text).uuid().as_u128())
    }

    pub fn project(project_id: &str) -> Self {
        Self::text("project", project_id)
    }

    /// Finds the ports with exactly this `device_id`. Any project can give its ports any.
    pub fn device(device_id: &str) -> Self {
        Self::text("device", device_id)
    }

    /// A second link to the same thing, for records that point at it in more than one way.
    pub fn variant(self, variant: u8) -> Self {
        Self { variant, ..self }
    }

    /// The record that it leads to, if that is of this kind.
    pub fn record(self, kind: Kind) -> Option<RecordRef> {
        let record = RecordRef { kind, uuid: self.uuid };
        (self == record.into()).then_some(record)
    }

    pub fn id<T: Record>(self) -> Option<Id<T>> {
        self.record(T::KIND)?.id()
    }
}

impl From<RecordRef> for Link {
    fn from(record: RecordRef) -> Self {
        Self { uuid: record.uuid, kind: Some(record.kind.code), variant: 0 }
    }
}

impl<T: Record> From<Id<T>> for Link {
    fn from(id: Id<T>) -> Self {
        RecordRef::from(id).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Network, Subnet};

    #[test]
    fn one_uuid_gives_another_link_for_each_kind_and_as_text() {
        let network = Id::<Network>::random();
        let link = Link::from(network);
        assert_eq!(link.id(), Some(network));
        let others = [
            Id::<Subnet>::new(network.uuid()).into(),
            Link::device(&network.to_string()),
            Link::number(network.uuid().as_u128()),
            link.variant(1),
        ];
        for other in others {
            assert!(other != link && other.id::<Network>().is_none(), "{other:?}");
        }
    }
}
