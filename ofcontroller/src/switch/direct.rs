//! A connection that we open to a switch, only to read it. It changes no setting of the switch.

use std::convert::Infallible;

use deuteron_protocol::DatapathId;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::inspect::{self, Ear, Inspection, SILENCE};
use super::{Inspector, SessionError, connection};

/// The connection lasts as long as the inspector.
pub async fn open(
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
) -> Result<(DatapathId, Inspector), SessionError> {
    let (mut connection, pump) = connection::open();
    let ear = Ear::new();
    let (inspector, mut inspections) = Inspector::new(ear.clone());
    let mut pump = Box::pin(pump.run(stream, move |message| ear.hear(message)));
    let datapath = tokio::select! {
        biased;
        greeted = timeout(SILENCE, connection.greet()) => greeted.map_err(|_| SessionError::Silent)??,
        Err(error) = &mut pump => return Err(error),
    };
    let serve = async move {
        loop {
            tokio::select! {
                inspection = inspections.recv() => match inspection {
                    Some(Inspection::Dump(request, answer)) => inspect::answer_dump(&mut connection, request, answer).await?,
                    // The others need a controller.
                    _ => return Err::<Infallible, _>(SessionError::Closed),
                },
                received = connection.receive() => drop(received?),
            }
        }
    };
    tokio::spawn(async move { tokio::try_join!(pump, serve) });
    Ok((datapath, inspector))
}
