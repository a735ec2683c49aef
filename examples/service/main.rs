//! An inference service with in-process preprocessing: it receives an upload, plans it from the
//! headers, reserves the plan's tokens from a budget, and computes the patches.
//!
//! ```text
//! cargo run --release --example service
//! curl --data-binary @photo.jpg localhost:8000/encode
//! ```

#[cfg(test)]
mod load;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use framefeed::serde_json::{Value, json};
use framefeed::{Deadline, Error, Execution, Limits, Model, Options, Processor, Source, Tensor};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

/// The limits of admission control.
#[derive(Clone, Copy)]
struct Capacity {
    /// The number of requests that may be uploading, waiting or running. Others get status 503.
    max_requests: usize,
    max_upload_bytes: usize,
    /// The total vision token count of the running requests.
    max_tokens: usize,
    /// From the first byte of a request to its response.
    timeout: Duration,
}

struct Service {
    /// Shared by all threads.
    processor: Processor,
    /// A placeholder for the model. It receives the patches on the processor's device.
    model: Box<dyn Fn(Tensor) -> Value + Send + Sync>,
    capacity: Capacity,
    request_permits: Arc<Semaphore>,
    token_permits: Arc<Semaphore>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // `max_tokens` bounds the output of a request. These limits bound its decoders' memory.
    let mut limits = Limits::default();
    (limits.pixels, limits.frames, limits.seconds) = (64_000_000, 250_000, 3600);
    let processor = Processor::builder(Model::preset("qwen3-vl")?).limits(limits).build()?;

    let timeout = Duration::from_secs(60);
    let capacity =
        Capacity { max_requests: 32, max_upload_bytes: 256 << 20, max_tokens: 32_768, timeout };
    let model = |patches: Tensor| json!(format!("{patches:?}"));
    let service = Service::new(processor, model, capacity);
    Ok(axum::serve(TcpListener::bind("127.0.0.1:8000").await?, service.into_router()).await?)
}

impl Service {
    fn new(
        processor: Processor,
        model: impl Fn(Tensor) -> Value + Send + Sync + 'static,
        capacity: Capacity,
    ) -> Arc<Self> {
        let [request_permits, token_permits] = [capacity.max_requests, capacity.max_tokens]
            .map(|count| Arc::new(Semaphore::new(count)));
        Arc::new(Self {
            processor,
            model: Box::new(model),
            capacity,
            request_permits,
            token_permits,
        })
    }

    fn into_router(self: Arc<Self>) -> Router {
        let limit = DefaultBodyLimit::max(self.capacity.max_upload_bytes);
        let handler = async |State(service): State<Arc<Self>>, request: Request| {
            let response =
                tokio::time::timeout(service.capacity.timeout, service.encode(request)).await;
            response
                .unwrap_or(Err(HttpError(StatusCode::GATEWAY_TIMEOUT, "request timed out".into())))
        };
        Router::new().route("/encode", post(handler)).layer(limit).with_state(self)
    }

    async fn encode(self: Arc<Self>, request: Request) -> Result<Response, HttpError> {
        // The permit is acquired before the body is read, so rejected requests use no memory.
        let request_permit = self.request_permits.clone().try_acquire_owned();
        let request_permit = request_permit
            .map_err(|_| HttpError(StatusCode::SERVICE_UNAVAILABLE, "busy".into()))?;
        let upload = Bytes::from_request(request, &()).await;
        let upload = upload.map_err(|error| HttpError(error.status(), error.body_text()))?;

        // Blocking work briefly outlives a dropped request, so it owns the permits.
        let processor = self.processor.clone();
        let (plan, request_permit) = run_blocking(move || {
            let mut source = Source::shared(upload).named("upload");
            Ok((processor.plan(source.kind()?, [source], &Options::default())?, request_permit))
        })
        .await?;

        let (token_count, budget) = (plan.tokens(), self.capacity.max_tokens);
        if token_count > budget {
            let reason = format!("upload: {token_count} tokens exceed the budget of {budget}");
            return Err(HttpError(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        let token_permit = self.token_permits.clone().acquire_many_owned(token_count as u32).await;
        let token_permit = token_permit.expect("the semaphore is never closed");

        run_blocking(move || {
            let _permits = (request_permit, token_permit);
            let (patches, _) = plan.execute(Execution::default())?;
            let answer = (self.model)(patches);
            Ok(create_json_response(
                json!({"tokens": token_count, "grid_thw": plan.grid_thw()[0], "answer": answer}),
            ))
        })
        .await
    }
}

/// Runs `work` on a thread. It is cancelled when the client disconnects or the request times
/// out, since either drops this future.
async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> framefeed::Result<T> + Send + 'static,
) -> Result<T, HttpError> {
    let deadline = Deadline::never();
    let _guard = CancelOnDrop(deadline.clone());
    let result = spawn_blocking(move || deadline.run(work)).await;
    Ok(result
        .map_err(|panic| HttpError(StatusCode::INTERNAL_SERVER_ERROR, panic.to_string()))??)
}

struct CancelOnDrop(Deadline);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

fn create_json_response(body: Value) -> Response {
    ([(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

struct HttpError(StatusCode, String);

impl From<Error> for HttpError {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Argument { .. } => StatusCode::BAD_REQUEST,
            Error::Media { .. } => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Limit { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Error::OutOfMemory { .. } | Error::OverBudget { .. } => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        let retry = (self.0 == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, "1")]);
        (self.0, retry, create_json_response(json!({"error": self.1}))).into_response()
    }
}
