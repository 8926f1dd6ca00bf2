//! Steps that change nothing in the cluster: pulling images and backing etcd up.

use std::pin::pin;
use std::time::Duration;

use funicular_core::{Failure, Image, Result, text};
use funicular_engine::{Context, Seen};
use futures::{StreamExt, TryStreamExt};

use super::Acting;
use crate::backup::{self, Origin};
use crate::cri::{self, Runtime};

/// On one host, so that one image is unpacked while the next arrives.
const PULLS_AT_ONCE: usize = 2;

impl Acting<'_> {
    fn runtime(&self, host: &str) -> Result<Runtime<'_>> {
        Ok(Runtime {
            host: self.platform.host(host)?,
            endpoint: self.snapshot.host(host)?.kubelet.runtime(),
        })
    }

    pub(super) async fn absent_images<'i>(
        &self,
        host: &str,
        images: impl IntoIterator<Item = &'i Image>,
    ) -> Result<Vec<&'i Image>> {
        let present = self.runtime(host)?.images().await?;
        Ok(images.into_iter().filter(|image| !cri::lists(&present, self.goal, image)).collect())
    }

    pub(super) async fn pull_images(
        &self,
        host: &str,
        images: &[Image],
        cx: &Context,
    ) -> Result<()> {
        let (runtime, absent) = (self.runtime(host)?, self.absent_images(host, images).await?);
        if absent.is_empty() {
            return Ok(());
        }
        let seen = self.snapshot.host(host)?;
        let (sent, pulled): (Vec<_>, Vec<_>) =
            absent.into_iter().partition(|image| self.work.sends(seen, image));
        for image in sent {
            self.send_image(&runtime, image, &seen.arch, cx).await?;
        }
        if !pulled.is_empty() {
            pull(&runtime, pulled, cx).await?;
        }
        match self.absent_images(host, images).await?.first().filter(|_| self.goal.contents().is_some()) {
            None => Ok(()),
            Some(image) => Err(Failure::new(format!("{host}: what its registry calls {image} is not the image that the release pins"))
                .remedy("The tag has been moved. Put the pinned image back under it, or use a packed release.")),
        }
    }

    async fn send_image(
        &self,
        runtime: &Runtime<'_>,
        image: &Image,
        arch: &str,
        cx: &Context,
    ) -> Result<()> {
        let present = runtime.blobs().await?;
        let (archive, bytes) =
            self.platform.payload()?.image_archive(image, arch, |blob| present.contains(blob))?;
        cx.doing(format!("sending {} ({})", image.short_name(), text::bytes(bytes))).await;
        cx.stop.or(runtime.import(image, archive, cx.patience.limit)).await?;
        // The runtime's own list follows a moment later.
        let is_listed = async || {
            let is_listed = cri::lists(&runtime.images().await?, self.goal, image);
            Ok(Seen::unless((!is_listed).then(|| "the runtime does not list it".into())))
        };
        cx.stop.or(cx.wait(&format!("the import of {image}"), is_listed)).await
    }

    pub(super) async fn back_up_etcd(&self, before: &str, cx: &Context) -> Result<()> {
        let nodes = self.snapshot.hosts.iter().filter(|host| backup::keeps_keys(host));
        let origin = Origin {
            cluster: self.snapshot.objects.cluster_id.clone(),
            kubernetes: self.snapshot.api_server_versions().min(),
            before: Some(before),
            hosts: nodes.chain(&self.snapshot.etcd_hosts).collect(),
            lacks_hosts: false,
        };
        backup::take(self.platform, &self.links, origin, cx).await?;
        self.platform.done.borrow_mut().backup = true;
        Ok(())
    }
}

pub async fn pull(runtime: &Runtime<'_>, absent: Vec<&Image>, cx: &Context) -> Result<()> {
    let host = runtime.host.name();
    let logins = runtime.logins().await?;
    let pull_one = async |image: &Image| {
        cx.doing(format!("pulling {image}")).await;
        let mut pull = pin!(runtime.pull(image, &logins, cx.patience.limit));
        let look = async || match tokio::time::timeout(Duration::from_secs(2), &mut pull).await {
            Ok(pulled) => Ok(Seen::Done(pulled)),
            Err(_) => {
                Ok(Seen::NotYet(format!("{} downloaded", text::bytes(runtime.downloaded().await?))))
            }
        };
        let pulled = cx.stop.or(async {
            let pulled =
                cx.wait(&format!("the pull of {}", image.short_name()), look).await.flatten();
            pulled.map_err(|failure| {
                failure.or_remedy(format!("Make sure that {host} can pull {image}."))
            })
        });
        pulled.await
    };
    futures::stream::iter(absent).map(pull_one).buffer_unordered(PULLS_AT_ONCE).try_collect().await
}
