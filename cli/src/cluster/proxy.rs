//! Which proxy leads to the API server. The rules are those of Go's `httpproxy`, which kubectl uses.

use std::net::IpAddr;

use anyhow::{Context as _, Result, ensure};
use hyper::Uri;
use ipnet::IpNet;

const SOCKS_PORT: u16 = 1080;

/// The proxy that the environment names for this server, unless the server is exempt.
pub(super) fn from_variables(
    server: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>> {
    let in_either_case = |name: &str| {
        let values = [variable(name), variable(&name.to_lowercase())];
        values.into_iter().flatten().find(|value| !value.is_empty())
    };
    let (name, usual_port) = match server.scheme_str() {
        Some("http") => ("HTTP_PROXY", 80),
        _ => ("HTTPS_PROXY", 443),
    };
    let Some(proxy) = in_either_case(name) else { return Ok(None) };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let server = Server { host, port: server.port_u16().unwrap_or(usual_port) };
    let exemptions = in_either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    if server.is_loopback() || exemptions.split(',').any(|entry| server.matches(entry.trim())) {
        return Ok(None);
    }
    parse(&proxy).map(Some).with_context(|| format!("{name} is not valid"))
}

/// Takes a URL or a bare `host:port`. An error never quotes it, since it may hold a password.
pub(super) fn parse(proxy: &str) -> Result<Uri> {
    let (scheme, address) = proxy.split_once("://").unwrap_or(("http", proxy));
    let scheme = scheme.to_lowercase();
    ensure!(
        matches!(&*scheme, "http" | "https" | "socks5" | "socks5h"),
        "a proxy's scheme must be http, https or socks5"
    );
    let url: Uri = format!("{scheme}://{address}").parse()?;
    match url.authority() {
        Some(authority) if scheme.starts_with("socks") && authority.port().is_none() => {
            Ok(format!("{scheme}://{authority}:{SOCKS_PORT}").parse()?)
        }
        _ => Ok(url),
    }
}

struct Server {
    host: String,
    port: u16,
}

impl Server {
    fn is_loopback(&self) -> bool {
        self.host == "localhost" || address(&self.host).is_some_and(|own| own.is_loopback())
    }

    /// Whether one entry of `NO_PROXY` exempts it. A malformed entry exempts nothing.
    fn matches(&self, entry: &str) -> bool {
        if entry == "*" {
            return true;
        }
        if let Ok(range) = entry.parse::<IpNet>() {
            return address(&self.host).is_some_and(|own| range.contains(&own));
        }
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) if address(entry).is_none() => (host.trim_matches(['[', ']']), port),
            _ => (entry, ""),
        };
        (port.is_empty() || port == self.port.to_string()) && self.has_host(host)
    }

    /// `example.com` stands for itself and its subdomains; `.example.com` and `*.example.com` only for those.
    fn has_host(&self, pattern: &str) -> bool {
        if let Some(own) = address(&self.host) {
            return address(pattern) == Some(own);
        }
        let is_under = |domain: &str| self.host.ends_with(&format!(".{domain}"));
        match pattern.strip_prefix("*.").or(pattern.strip_prefix('.')) {
            Some(domain) => is_under(domain),
            None => !pattern.is_empty() && (self.host == pattern || is_under(pattern)),
        }
    }
}

fn address(host: &str) -> Option<IpAddr> {
    Some(host.parse::<IpAddr>().ok()?.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |wanted: &str| {
            variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.to_string())
        };
        from_variables(&server.parse().unwrap(), variable).unwrap().map(|url| url.to_string())
    }

    #[test]
    fn no_proxy_exempts_what_it_does_in_go() {
        for (server, exemptions, is_exempt) in [
            ("localhost:6443", "", true),
            ("127.8.0.1", "", true),
            ("[::1]:6443", "", true),
            ("api.corp.test", " , ,:443,/,[", false),
            ("api.corp.test", "other.test, *", true),
            ("API.corp.test", ",Corp.Test,", true),
            ("corp.test", "corp.test", true),
            ("notcorp.test", "corp.test", false),
            ("corp.test", ".corp.test,*.corp.test", false),
            ("api.corp.test", ".corp.test", true),
            ("api.corp.test", "*.corp.test:443", true),
            ("api.corp.test:6443", "api.corp.test:443", false),
            ("192.0.2.7:6443", "192.0.2.7:6443", true),
            ("192.0.2.7:6443", "192.0.2.7:443,2.7,192.0.2.128/25", false),
            ("192.0.2.7", "192.0.2.1/24", true),
            ("api.corp.test", "0.0.0.0/0", false),
            ("[2001:db8::7]", "2001:db8::/32", true),
            ("[2001:db8::7]", "2001:db8:0::7", true),
            ("[2001:db8::7]:6443", "[2001:db8::7]:6443", true),
            ("[2001:db8::7]:6443", "[2001:db8::7]:443", false),
        ] {
            let variables = [("HTTPS_PROXY", "proxy:3128"), ("no_proxy", exemptions)];
            let found = proxy(&format!("https://{server}"), &variables);
            assert_eq!(found.is_none(), is_exempt, "{server} with {exemptions:?}");
        }
    }

    #[test]
    fn the_servers_scheme_chooses_the_variable_and_upper_case_wins() {
        let variables =
            [("HTTPS_PROXY", ""), ("https_proxy", "a"), ("HTTP_PROXY", "b"), ("http_proxy", "c")];
        assert_eq!(proxy("https://api.test", &variables).unwrap(), "http://a/");
        assert_eq!(proxy("http://api.test", &variables).unwrap(), "http://b/");
        assert_eq!(proxy("https://api.test", &variables[2..]), None);
    }

    #[test]
    fn a_proxy_may_lack_its_scheme_or_its_port_and_an_error_keeps_its_password() {
        assert_eq!(parse("me:secret@proxy:3128").unwrap(), "http://me:secret@proxy:3128/");
        assert_eq!(parse("SOCKS5://proxy").unwrap(), "socks5://proxy:1080/");
        for malformed in ["ftp://me:secret@proxy", "me:secret@pro xy"] {
            assert!(!format!("{:#}", parse(malformed).unwrap_err()).contains("secret"));
        }
    }
}
