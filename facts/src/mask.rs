//! Masks credentials in free text.

use std::{borrow::Cow, ops::Range, sync::LazyLock};

use regex_lite::{Captures, Regex};

pub(crate) const MASK: &str = "***";
const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_LINE_BYTES: usize = 512;

/// Names whose value is a secret. Each must end the name, so that `token_file=/a/b` stays readable.
const SECRET_NAME: &str = r"(?:_KEY|(?i:(?:api|access|license) key|pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|signature|auth|session[-_]?id|(?:api|access|secret|private|account|client|license|signing|encryption|master)[-_]?key(?:[-_]?(?:id|data|base))?))";
const VALUE: &str = r#"\\"[^"]*\\"|"(?:[^"\\]|\\.)*"|'[^']*'|[^\s,;&]+"#;

/// In each pattern the first group is kept and the second is masked.
static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)((?s:.+))",
        r#"(://[^\s/:@"']*:)([^\s/"']+)@"#,
        // A password may hold a slash, but a port and a path are no password.
        r#"(://[^\s/:@"'\[]*:)([0-9]*[^\s"'/0-9*][^\s"'@]*)@"#,
        // runc quotes a variable that it cannot set, whatever Secret that came from.
        r#"(environment variable[^"]{0,60}"[^"=]*=)((?s:.+))"#,
        r"(\b[\w.-]+:)([^\s/]\S*)@(?:tcp|unix)\(",
        r"(hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/)([\w/-]+)",
        r#"((?:://|(?:^|[\s"'])/)[^\s"?]*\?)([^\s"]+)"#,
        r#"((?i:authorization|cookie)\\?["']?\s*[:=]\s*\[?\\?["']?)([^"'\\\]\n]+)"#,
        r"(\b(?i:bearer|basic) )([\w.~+/=-]*[0-9A-Z_=][\w.~+/=-]{5,})",
        &format!(r#"({SECRET_NAME}(?:["'\]]?\s*=>\s*|\s*=\s*|",\s*"value":\s*))({VALUE})"#),
        &format!(r"(--[\w-]*{SECRET_NAME} )([^\s-]\S*)"),
        r"()(\beyJ[\w-]{6,}\.[\w-]{6,}\.[\w-]*)",
        r"()(\b(?:AKIA|ASIA)[0-9A-Z]{16}\b|\bAIza[\w-]{30,})",
        r"()(\b(?:gh[pousr]_|github_pat_|glpat-|xox[a-z]-|[sr]k_(?:live|test)_|sk-|hvs\.)[\w-]{16,})",
        r"()(\b[a-z0-9]{6}\.[a-z]*[0-9][a-z0-9]{10,15}\b(?:\s|$))",
    ]
    .into_iter()
    .map(compile)
    .collect()
});

/// A secret's name, quoted or not, then a colon, its value, and whether more words follow.
static AFTER_COLON: LazyLock<Regex> = LazyLock::new(|| {
    compile(&format!(r#"({SECRET_NAME}(\\?["']\s*)?:\s*)({VALUE})( [a-zA-Z/])?"#))
});

/// How Kubernetes and its runtimes name an object, as in `volume "api-token" : secret ... not found`.
static OBJECT: LazyLock<Regex> = LazyLock::new(|| {
    let kinds = "volume|secret|configmap|container|image|reference|webhook|pod|sandbox|service|\
                 serviceaccount|persistentvolumeclaim|namespace|node|deployment";
    compile(&format!(
        r#"\b(?i:{kinds})s? \\?"([a-z0-9][\w./:@-]*)\\?"|(?:\btaint(?:\(s\))? \{{|\bto rootfs at \\?")([\w./-]+)"#
    ))
});

/// Long runs that look random, as the lines of a private key do.
static RANDOM: LazyLock<Regex> = LazyLock::new(|| compile(r"[A-Za-z0-9+/_]{32,}={0,2}"));

pub(crate) fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is a constant, and tested")
}

/// Replaces passwords, tokens, keys and the query strings of URLs with `***`.
pub fn mask(text: &str) -> String {
    let mut text = text.to_owned();
    for pattern in PATTERNS.iter() {
        if let Cow::Owned(masked) = pattern.replace_all(&text, hide_second_group) {
            text = masked;
        }
    }
    let names = object_names(&text);
    let text = AFTER_COLON.replace_all(&text, |found: &Captures| {
        let start = found.get(0).map_or(0, |all| all.start());
        let is_object = names.iter().any(|name| name.contains(&start));
        let (before, value) = (&found[1], &found[3]);
        let is_quoted = value.starts_with(['"', '\'', '\\']);
        if is_object && !is_quoted || is_prose(found) {
            found[0].to_owned()
        } else {
            hide(&found[0], before, value)
        }
    });
    let hide_random =
        |found: &Captures| if looks_random(&found[0]) { MASK } else { &found[0] }.to_owned();
    RANDOM.replace_all(&text, hide_random).into_owned()
}

/// Words from Kubernetes as they are stored: masked, and at most 1 KiB.
pub fn message(text: &str) -> String {
    // Masking comes between two cuts: the first bounds its work, the second cannot split a secret.
    clip(&mask(&clip(text.trim(), 4 * MAX_MESSAGE_BYTES)), MAX_MESSAGE_BYTES)
}

/// A line of a container's log as it is stored: without colours, masked, and at most 512 bytes.
pub fn log_line(line: &str) -> String {
    // Masking sees more than is kept, so that a secret across the cut is still known for one.
    let shown = |part: &str| {
        let plain = anstream::adapter::strip_str(&clip(part, 4 * MAX_LINE_BYTES)).to_string();
        Some(plain).filter(|plain| !plain.trim().is_empty())
    };
    // What follows a carriage return takes the place of what came before, as in a progress bar.
    let last = line.rsplit('\r').find_map(shown).unwrap_or_default();
    clip(&mask(&last), MAX_LINE_BYTES)
}

/// Cuts text to at most so many bytes, ending it with "…" if anything was cut.
pub fn clip(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.into();
    }
    let end = text.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8()));
    format!("{}…", &text[..end])
}

/// Where a text has the name of an object. Once it is quoted as such, it is a name throughout.
fn object_names(text: &str) -> Vec<Range<usize>> {
    let quoted = OBJECT.captures_iter(text).filter_map(|found| found.get(1).or(found.get(2)));
    let places = quoted.flat_map(|name| text.match_indices(name.as_str()));
    places.map(|(start, name)| start..start + name.len()).collect()
}

/// `password: hunter2` is a secret, but `cannot read token: permission denied` is the very line that
/// someone on call needs. So a plain word, or an HTTP status, stays if more words follow.
fn is_prose(after_colon: &Captures) -> bool {
    let is_json_key = after_colon.get(2).is_some();
    let word = after_colon[3].trim_end_matches(':');
    let is_word = word.len() < 16 && word.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_status = word.parse().is_ok_and(|status: u16| (400..600).contains(&status));
    let goes_on = after_colon.get(4).is_some() || word == "EOF";
    !is_json_key && !after_colon[1].ends_with(':') && (is_word || is_status) && goes_on
}

fn hide_second_group(found: &Captures) -> String {
    hide(&found[0], &found[1], &found[2])
}

/// `whole` is `before`, then the secret, then whatever else was matched.
fn hide(whole: &str, before: &str, secret: &str) -> String {
    let secret = secret.trim_end();
    let rest = &whole[before.len() + secret.len()..];
    let quote = ["\\\"", "\"", "'"].into_iter().find(|quote| secret.starts_with(quote));
    let quote = quote.unwrap_or_default();
    format!("{before}{quote}{MASK}{quote}{rest}")
}

/// Paths, type names and hex digests change between letter case and digits far less often.
fn looks_random(run: &str) -> bool {
    let count = |test: fn(&u8) -> bool| run.bytes().filter(test).count();
    let (upper, lower) = (count(u8::is_ascii_uppercase), count(u8::is_ascii_lowercase));
    upper * 4 >= run.len() && lower * 8 >= run.len()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_variable_that_the_runtime_quotes_loses_its_value() {
        let start = r#"environment variable value can't contain null(\x00): "SALT="#;
        assert_eq!(mask(&format!(r#"{start}a\"b\x00c": unknown"#)), format!("{start}***"));
        let missing = r#"environment variable "PORT" is not set, as in PORT=80"#;
        assert_eq!(mask(missing), missing);
    }

    #[test]
    fn credentials_are_masked_in_the_forms_that_programs_print_them() {
        for (text, masked) in [
            ("DB_PASSWORD=hunter2 retry=3", "DB_PASSWORD=*** retry=3"),
            ("password: hunter2", "password: ***"),
            ("password: correcthorse", "password: ***"),
            ("token: a1b2c3 was refused", "token: *** was refused"),
            (r#"{"apiKey":"a b\"c","n":1}"#, r#"{"apiKey":"***","n":1}"#),
            (r#"msg="{\"token\":\"abc\"}""#, r#"msg="{\"token\":\"***\"}""#),
            ("dial postgres://app:p@ss@db:5432/x", "dial postgres://app:***@db:5432/x"),
            (r#"Get "http://10.0.0.1/z?k=v": EOF"#, r#"Get "http://10.0.0.1/z?***": EOF"#),
            ("GET /healthz?k=v HTTP/1.1", "GET /healthz?*** HTTP/1.1"),
            ("Authorization: Bearer abc", "Authorization: ***"),
            ("sent bearer abc123def456 twice", "sent bearer *** twice"),
            ("run --db-password hunter2 --fast", "run --db-password *** --fast"),
            ("open app:hunter2@tcp(db:3306)/shop", "open app:***@tcp(db:3306)/shop"),
            ("postgres://app:hunter/2@db:5432/x", "postgres://app:***@db:5432/x"),
            (r#"{"password"=>"a b"} [token] => abc"#, r#"{"password"=>"***"} [token] => ***"#),
            ("SECRET_KEY_BASE=9f86 STRIPE_KEY=abc", "SECRET_KEY_BASE=*** STRIPE_KEY=***"),
            ("Invalid API key: 9f86d081", "Invalid API key: ***"),
            (r#"{"name":"DB_PASSWORD","value":"a"}"#, r#"{"name":"DB_PASSWORD","value":"***"}"#),
            ("{Password:correcthorse Host:db}", "{Password:*** Host:db}"),
            ("https://hooks.slack.com/services/T1/B1/abc", "https://hooks.slack.com/services/***"),
            ("got eyJhbGciOiJSUzI1.eyJzdWIiOiIx.c2ln", "got ***"),
            ("id AKIAIOSFODNN7EXAMPLE denied", "id *** denied"),
            ("join abcdef.0123456789abcdef now", "join *** now"),
            ("MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj", "***"),
        ] {
            assert_eq!(mask(text), masked);
        }
    }

    #[test]
    fn the_lines_that_explain_a_crash_stay_whole() {
        for text in [
            "open /var/run/secrets/kubernetes.io/serviceaccount/token: no such file or directory",
            "error reading /etc/kubernetes/pki/ca.crt: permission denied",
            r#"secret "webhook-cert" not found"#,
            "token_file=/etc/token basic authentication failed",
            r#"no matches for kind "Cluster" in version "cluster.example.io/v1alpha1""#,
            "at org/springframework/beans/factory/AbstractAutowireCapableBeanFactory.java:12",
            "image sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
            "GET http://registry:5000/v2/app@latest",
            "cannot parse private key: asn1: syntax error, foreign_key=cart_id",
            "is it up? no",
            "22:18:33.661020 W | etcdserver: alarm NOSPACE raised by peer 8e9e05c52164694d",
        ] {
            assert_eq!(mask(text), text);
        }
    }

    #[test]
    fn kubernetes_words_stay_whole_whatever_its_objects_are_called() {
        let messages = [
            r#"MountVolume.SetUp failed for volume "NAME" : secret "NAME" not found"#,
            r#"MountVolume.SetUp failed for volume "NAME" : configmap "x" not found"#,
            r#"MountVolume.SetUp failed for volume "NAME" : references non-existent secret key: password"#,
            r#"MountVolume.SetUp failed for volume "NAME" : hostPath type check failed: /x is not a file"#,
            r#"Failed to pull image "r.example/NAME:1.2": failed to resolve reference "r.example/NAME:1.2": r.example/NAME:1.2: not found"#,
            r#"Failed to pull image "NAME:v1": failed to fetch oauth token: 401 Unauthorized"#,
            r#"failed calling webhook "policy.NAME": failed to call webhook: EOF"#,
            r#"failed to create containerd container \"NAME\": no command specified"#,
            "0/3 nodes are available: 3 node(s) had untolerated taint {NAME: true}.",
        ];
        for name in ["api-credentials", "db-password", "auth", "tls-secret", "token", "signing-key"]
        {
            for words in messages.map(|words| words.replace("NAME", name)) {
                assert_eq!(message(&words), words);
            }
        }
    }

    #[test]
    fn an_objects_name_shelters_no_secret() {
        for (text, masked) in [
            (r#"secret "token" has {"token": "abc"}"#, r#"secret "token" has {"token": "***"}"#),
            (r#"volume "auth" : mount -o auth=abc"#, r#"volume "auth" : mount -o auth=***"#),
            (r#"pod "api" said password: abc123"#, r#"pod "api" said password: ***"#),
        ] {
            assert_eq!(mask(text), masked);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_named_secret_never_survives(before in ".{0,40}", secret in "[a-z]{4}[0-9]{8}") {
            for form in ["password=", "\"token\": \"", "https://h/p?x=", "Authorization: Bearer "] {
                let masked = message(&format!("{before}\n{form}{secret}\" and more"));
                prop_assert!(!masked.contains(&secret), "{masked}");
            }
        }

        #[test]
        fn clipped_text_fits(text in ".{0,40}", max in 3..40usize) {
            prop_assert!(clip(&text, max).len() <= max);
        }
    }
}
