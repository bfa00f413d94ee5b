//! Serves the web console. `npm run build` in `console/` generates the files.

use axum::{
    Router,
    extract::OriginalUri,
    http::{HeaderName, header},
    response::IntoResponse,
    routing::get,
};

const PAGE: &str = include_str!("console/index.html");
const FILES: [(&str, &str, &[u8]); 5] = [
    ("/console/app.css", "text/css; charset=utf-8", include_bytes!("console/app.css")),
    ("/console/app.js", "text/javascript; charset=utf-8", include_bytes!("console/app.js")),
    ("/console/icon.svg", "image/svg+xml", include_bytes!("console/icon.svg")),
    ("/console/inter.woff2", "font/woff2", include_bytes!("console/inter.woff2")),
    ("/console/licences.txt", "text/plain; charset=utf-8", include_bytes!("console/licences.txt")),
];

/// With `trusted-types 'none'`, a browser refuses every way of turning a string into markup.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    // The files must match the running server, also after an upgrade.
    (header::CACHE_CONTROL, "no-cache"),
];

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new().route("/", get(page));
    for (path, content_type, bytes) in FILES {
        router = router.route(path, get((HEADERS, [(header::CONTENT_TYPE, content_type)], bytes)));
    }
    router
}

/// Serves the page, with its links adjusted for the prefix that it is mounted under.
///
/// A page at `/agents` has its files in `/agents/console/`, but a browser would resolve `./console/`
/// to `/console/`. The links stay relative, since a proxy may have removed a further prefix.
async fn page(OriginalUri(uri): OriginalUri) -> impl IntoResponse {
    let page = match uri.path().rsplit('/').next() {
        None | Some("") => PAGE.to_owned(),
        Some(last) => {
            let last = last.replace('&', "&amp;").replace('"', "%22");
            PAGE.replace("\"./", &format!("\"./{last}/"))
        }
    };
    (HEADERS, [(header::CONTENT_TYPE, "text/html; charset=utf-8")], page)
}
