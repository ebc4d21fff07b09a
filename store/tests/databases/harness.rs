//! A store with one kind of record, which is enough since it knows no other.

use std::time::Duration;

use deuteron_store::{Author, DatabaseError, Store, WriteError};
use deuteron_topology::{Id, Kind, KindInfo, Record};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub text: String,
}

impl Record for Note {
    const KIND: Kind = &KindInfo::of::<Self>(255, "note");

    fn id(&self) -> Id<Self> {
        Id::derived("note", &self.text)
    }
}

pub async fn open(url: &str) -> Result<Store, DatabaseError> {
    Store::open(&url.parse().unwrap(), vec![Note::KIND]).await
}

/// Commits one new record.
pub async fn write_and_close(url: &str) {
    let store = open(url).await.unwrap();
    let note = Note { text: store.position().to_string() };
    let write = store.write(Author::System, move |draft| {
        draft.model.put(note.clone()).unwrap();
        Ok::<_, WriteError>(())
    });
    write.await.unwrap();
    store.close().await;
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), poll).await.expect("it did not happen in time");
}
