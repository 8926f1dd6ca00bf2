//! Plays as many clusters as its argument says, until its standard input ends.
//!
//! It prints the folder of their kubeconfigs, and at the end what became of them.

use anyhow::{Context, Result};
use funicular_lab::StandIn;

fn main() -> Result<()> {
    let clusters = std::env::args().nth(1).and_then(|it| it.parse().ok());
    let stand_in = StandIn::start(clusters.context("say how many clusters to play")?)?;
    println!("{}", stand_in.kubeconfigs().display());
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    let arrived = stand_in.those(|it| it.has_arrived() && it.updates_asked == 1).len();
    let requests: usize =
        stand_in.those(|_| true).into_iter().map(|it| stand_in.cluster(it).requests).sum();
    let most = stand_in.most_updating();
    println!(
        "{arrived} arrived after {requests} requests, and at most {most} were updating at once"
    );
    Ok(())
}
