//! Blocking HTTP requests for the files of one revision on the Hub.

use std::io::{self, Read};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::{Method, Request, Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use super::cache::is_commit_hash;

/// A request fails once no data has arrived for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(15);

/// The delay before each retry of a request that failed with a transient error.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(200)];

const MAX_REDIRECT_COUNT: usize = 10;

#[derive(Debug, thiserror::Error)]
pub(super) enum HubError {
    /// The Hub's own error response, with its `X-Error-Code` and `X-Repo-Commit` headers.
    #[error("HTTP status {status}")]
    Status { status: StatusCode, code: String, commit: Option<String> },
    #[error("no data arrived for {STALL_TIMEOUT:?}")]
    Stalled,
    #[error("{0}")]
    Io(#[from] io::Error),
}

impl From<ureq::Error> for HubError {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Timeout(_) => Self::Stalled,
            other => Self::Io(other.into_io()),
        }
    }
}

/// A file on the Hub. `commit` and `etag` are valid file names.
#[derive(Clone)]
pub(super) struct RemoteFile {
    pub commit: String,
    pub etag: String,
    /// The size in bytes that the headers declare, or 0.
    pub declared_size: usize,
    /// Empty for a `HEAD` request.
    pub content: Vec<u8>,
}

#[derive(Clone)]
pub(super) struct Client {
    agent: Agent,
    /// `ENDPOINT/OWNER/MODEL/resolve/REVISION`.
    revision_url: String,
    token: Option<String>,
}

impl Client {
    pub fn new(revision_url: String, token: Option<String>) -> Self {
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds fastest")]
        let tls_config = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls_config.build())
            .user_agent(concat!("framefeed/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_resolve(Some(STALL_TIMEOUT))
            .timeout_connect(Some(STALL_TIMEOUT))
            .timeout_send_request(Some(STALL_TIMEOUT))
            .timeout_recv_response(Some(STALL_TIMEOUT))
            .timeout_per_read(Some(STALL_TIMEOUT));
        Self { agent: config.build().into(), revision_url, token }
    }

    /// Requests the headers of `file` or, given those as `head`, up to `max_bytes` of its content.
    /// Transient errors are retried.
    pub fn request_file(
        &self,
        head: Option<&RemoteFile>,
        file: &str,
        max_bytes: u64,
    ) -> Result<RemoteFile, HubError> {
        for delay in RETRY_DELAYS {
            match self.follow_redirects(head, file, max_bytes) {
                Err(HubError::Io(_)) => {}
                Err(HubError::Status { status, .. })
                    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {}
                result => return result,
            }
            std::thread::sleep(delay);
        }
        self.follow_redirects(head, file, max_bytes)
    }

    /// ureq would discard the headers of a redirect, which carry the commit and the ETag.
    fn follow_redirects(
        &self,
        head: Option<&RemoteFile>,
        file: &str,
        max_bytes: u64,
    ) -> Result<RemoteFile, HubError> {
        let method = if head.is_some() { &Method::GET } else { &Method::HEAD };
        let hub_url = parse_url(&format!("{}/{file}", self.revision_url))?;
        let (mut url, mut commit, mut etag) = (hub_url.clone(), None, None);
        for _ in 0..=MAX_REDIRECT_COUNT {
            let is_hub = (url.scheme(), url.authority()) == (hub_url.scheme(), hub_url.authority());
            let response = self.send_request(method, &url, is_hub)?;
            let get_header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
            commit = commit.or(get_header("x-repo-commit").filter(|hash| is_commit_hash(hash)));
            etag = etag.or(get_header("x-linked-etag"));
            let status = response.status();
            let needs_target = method != Method::HEAD || commit.is_none() || etag.is_none();
            match get_header("location").filter(|_| status.is_redirection()) {
                Some(location) if needs_target => {
                    url = resolve_location(&url, &location)?;
                    continue;
                }
                None if status != StatusCode::OK && is_hub => {
                    let code = get_header("x-error-code").unwrap_or_default();
                    return Err(HubError::Status { status, code, commit });
                }
                None if status != StatusCode::OK => {
                    let reason = format!("HTTP status {status} from {}", url.host().unwrap_or(""));
                    return Err(io::Error::other(reason).into());
                }
                _ => {}
            }
            let etag = etag.or(get_header("etag")).and_then(|header| parse_etag(&header));
            // A mirror may send these two only in response to `HEAD`.
            let known_version = head.map(|head| (head.commit.clone(), head.etag.clone()));
            let (commit, etag) = commit.zip(etag).or(known_version).ok_or_else(|| {
                io::Error::other(format!("the response for {file} has no valid commit or ETag"))
            })?;
            let size = get_header("x-linked-size")
                .or(get_header("content-length").filter(|_| status.is_success()));
            let declared_size = size.and_then(|size| size.parse().ok()).unwrap_or(0);
            let mut content = Vec::new();
            let mut reader = response.into_body().into_reader().take(max_bytes);
            reader.read_to_end(&mut content).map_err(ureq::Error::from)?;
            return Ok(RemoteFile { commit, etag, declared_size, content });
        }
        Err(io::Error::other(format!("more than {MAX_REDIRECT_COUNT} redirects")).into())
    }

    fn send_request(
        &self,
        method: &Method,
        url: &Uri,
        sends_token: bool,
    ) -> Result<Response<Body>, ureq::Error> {
        let mut request = Request::builder().method(method).uri(url);
        if let Some(token) = self.token.as_ref().filter(|_| sends_token) {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let request = request.body(())?;
        // With a per-request config, each connection loads the root certificates again.
        match find_proxy(url)? {
            None => self.agent.run(request),
            proxy => self.agent.run(self.agent.configure_request(request).proxy(proxy).build()),
        }
    }
}

/// ureq's own choice ignores the scheme of `url`, and prefers `ALL_PROXY` to `HTTPS_PROXY`.
fn find_proxy(url: &Uri) -> Result<Option<Proxy>, ureq::Error> {
    let exceptions =
        ["NO_PROXY", "no_proxy"].iter().flat_map(std::env::var).next().unwrap_or_default();
    let host = url.host().unwrap_or_default().to_ascii_lowercase();
    if exceptions.to_ascii_lowercase().split(',').any(|entry| matches_no_proxy(entry.trim(), &host))
    {
        return Ok(None);
    }
    let name = format!("{}_proxy", url.scheme_str().unwrap_or_default());
    let names = [&name.to_uppercase(), &name, "ALL_PROXY", "all_proxy"];
    let address = names.iter().flat_map(std::env::var).find(|address| !address.is_empty());
    address.map(|address| Proxy::new(&address)).transpose()
}

/// Whether `host` is the domain or the network that `entry` names, or is within it. ureq's own
/// matching has neither subdomains nor networks.
fn matches_no_proxy(entry: &str, host: &str) -> bool {
    let host = host.trim_matches(['[', ']']);
    let Some((network, prefix_length)) = entry.split_once('/') else {
        let domain = entry.trim_start_matches(['*', '.']).trim_matches(['[', ']']);
        let subdomain = host.strip_suffix(domain).filter(|_| !domain.is_empty());
        return entry == "*"
            || subdomain.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    };
    let common_length = match (network.parse(), host.parse()) {
        (Ok(IpAddr::V4(network)), Ok(IpAddr::V4(host))) => {
            (network.to_bits() ^ host.to_bits()).leading_zeros()
        }
        (Ok(IpAddr::V6(network)), Ok(IpAddr::V6(host))) => {
            (network.to_bits() ^ host.to_bits()).leading_zeros()
        }
        _ => return false,
    };
    prefix_length.parse().is_ok_and(|length| common_length >= length)
}

fn parse_url(url: &str) -> io::Result<Uri> {
    let prefix = &url[..url.floor_char_boundary(200)];
    url.parse().map_err(|error| io::Error::other(format!("invalid URL {prefix:?}: {error}")))
}

/// Resolves the `Location` header of a response from `base`.
fn resolve_location(base: &Uri, location: &str) -> io::Result<Uri> {
    let scheme = base.scheme_str().unwrap_or_default();
    let origin = format!("{scheme}://{}", base.authority().map_or("", |host| host.as_str()));
    let directory = base.path().rsplit_once('/').map_or("", |(directory, _)| directory);
    parse_url(&match location.split_once('/') {
        Some((prefix, _)) if prefix.ends_with(':') => location.to_owned(),
        Some(("", path)) if path.starts_with('/') => format!("{scheme}:{location}"),
        Some(("", _)) => format!("{origin}{location}"),
        _ => format!("{origin}{directory}/{location}"),
    })
}

/// Returns the value of an `ETag` header, if it is valid as the name of a blob.
fn parse_etag(header: &str) -> Option<String> {
    let etag = header.trim_start_matches("W/").trim_matches('"');
    (!etag.is_empty() && !etag.starts_with('.') && !etag.contains('/')).then(|| etag.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_matches_subdomains_and_networks() {
        for entry in ["*", "corp.example", ".corp.example", "*.corp.example", "hub.corp.example"] {
            assert!(matches_no_proxy(entry, "hub.corp.example"), "{entry}");
        }
        for entry in ["", "orp.example", "hub.corp", "10.0.0.0/8"] {
            assert!(!matches_no_proxy(entry, "hub.corp.example"), "{entry}");
        }
        assert!(
            matches_no_proxy("10.0.0.0/8", "10.2.3.4") && matches_no_proxy("fd00::/8", "[fd12::1]")
        );
        assert!(!matches_no_proxy("10.0.0.0/16", "10.2.3.4"));
    }
}
