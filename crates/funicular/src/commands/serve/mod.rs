//! `serve`.

mod screened;
mod stored;

use funicular_core::Result;

use self::screened::Screened;
use self::stored::Stored;
use super::fleet::job::Job;
use super::fleet::task::Verb;
use super::until_interrupted;
use crate::Exit;
use crate::arguments::serve::Serve;
use crate::setup::Setup;
use crate::web::Server;

pub async fn serve(
    setup: &Setup,
    Serve { listen, door, every, order, members }: Serve,
) -> Result<Exit> {
    let server = Server::new(listen, &door)?;
    let serve = async {
        let has_task = order.has_target();
        if !members.names_any() && setup.from().is_none() && !has_task {
            return Err(server.open()?.serve(&Stored::of(setup)?).await);
        }
        let verb = if has_task { Verb::Plan } else { Verb::Check };
        let job = match Job::new(setup, &members, order, verb, None).await? {
            Ok(job) => job,
            Err(exit) => return Ok(exit),
        };
        let screened = Screened::first(setup, &job).await?;
        tokio::select! {
            failure = server.open()?.serve(&screened) => Err(failure),
            failure = screened.keep_fresh(every) => Err(failure),
        }
    };
    Ok(until_interrupted(Box::pin(serve)).await?.unwrap_or(Exit::Success))
}
