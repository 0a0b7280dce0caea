//! The lock's metrics, for Prometheus. ops/alerts.yml has the rules that read them.

use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;

/// In seconds. With no buckets the exporter serves quantiles, which can't be added across instances.
const BUCKETS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0];
const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";
const UPKEEP_EVERY: Duration = Duration::from_secs(5);

/// Installs the recorder of the process, and gives the route `/metrics`.
pub fn install() -> Result<Router> {
    let exporter = PrometheusBuilder::new().set_buckets(&BUCKETS)?;
    let exporter = exporter.install_recorder()?;
    // The exporter keeps each sample until a scrape or an upkeep, and a scrape may never come.
    let upkeep = exporter.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_EVERY).await;
            upkeep.run_upkeep();
        }
    });
    let render = async move || ([(CONTENT_TYPE, TEXT_FORMAT)], exporter.render());
    Ok(Router::new().route("/metrics", get(render)))
}
