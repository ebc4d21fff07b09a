//! What a write returns, and what it leaves in the database.

use deuteron_store::{Author, WriteError};

use crate::engine::Engine;
use crate::harness::{Note, open};

#[derive(Debug, PartialEq, thiserror::Error)]
enum Error {
    #[error("the work refused")]
    Refused,
    #[error(transparent)]
    Store(#[from] WriteError),
}

pub async fn only_a_write_that_succeeds_is_stored(engine: &Engine) {
    let database = engine.create("written").await;
    let store = open(&database.url()).await.unwrap();
    let write = |text: &'static str, end: fn() -> Result<u8, Error>| {
        store.write(Author::Project("blue".into()), move |draft| {
            draft.model.put(Note { text: text.into() }).unwrap();
            end()
        })
    };
    let (refused, kept, panicked) = tokio::join!(
        write("refused", || Err(Error::Refused)),
        write("kept", || Ok(7)),
        write("panicked", || std::panic::resume_unwind(Box::new(()))),
    );
    assert_eq!((refused, kept, panicked), (Err(Error::Refused), Ok(7), Err(WriteError::Panicked.into())));
    store.close().await;
    assert_eq!(write("late", || Ok(0)).await, Err(WriteError::Stopping.into()));

    let model = open(&database.url()).await.unwrap().snapshot();
    assert_eq!(Vec::from_iter(model.all::<Note>().map(|note| note.text.as_str())), ["kept"]);
    assert_eq!(database.connect().await.unwrap().numbers("SELECT revision FROM changes").await, [1]);
}
