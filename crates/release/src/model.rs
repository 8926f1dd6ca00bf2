//! Releases for other crates' tests, from texts in memory.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use funicular_core::{Finding, Knowledge};

use crate::archive::parts::Part;
use crate::{Helm, Payload, render};

impl Payload {
    /// Panics unless the files make a valid release without charts.
    pub fn of_texts(files: &[(&str, &str)]) -> Self {
        let parts =
            files.iter().map(|&(name, text)| (name.to_owned(), Part::of(text.into()))).collect();
        let (helm, knowledge) = (Helm::new(None), Knowledge::built_in());
        match pin!(render::all(parts, None, &helm, &knowledge))
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(Ok((payload, findings))) => {
                assert!(!findings.iter().any(Finding::stands_in_the_way), "{findings:#?}");
                payload
            }
            Poll::Ready(Err(failure)) => panic!("{failure}"),
            Poll::Pending => panic!("only Helm makes rendering wait"),
        }
    }
}
