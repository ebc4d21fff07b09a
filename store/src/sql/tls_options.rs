//! The TLS options of a database's URL, as libpq, PyMySQL and the MariaDB client spell them.

use std::path::PathBuf;

use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::postgres::{PgConnectOptions, PgSslMode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
enum Mode {
    #[strum(serialize = "disable", serialize = "disabled")]
    Off,
    #[strum(serialize = "allow", serialize = "prefer", serialize = "preferred")]
    IfOffered,
    /// Any certificate will do.
    #[strum(serialize = "require", serialize = "required")]
    Required,
    #[strum(serialize = "verify-ca")]
    CheckIssuer,
    #[strum(serialize = "verify-full", serialize = "verify-identity")]
    CheckName,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tls {
    mode: Option<Mode>,
    checks_issuer: Option<bool>,
    checks_name: Option<bool>,
    ca: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl Tls {
    /// Takes in an option whose name starts with `ssl`.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let word = value.to_ascii_lowercase().replace('_', "-");
        let flag = || match &*word {
            "true" | "yes" | "on" | "1" | "required" => Ok(true),
            "false" | "no" | "off" | "0" | "none" => Ok(false),
            _ => Err(format!("expected true or false for {key}")),
        };
        let file = || (!value.is_empty()).then(|| value.into());
        match &*key.replace(['_', '-'], "") {
            "sslmode" => {
                let expected =
                    "expected an sslmode of disable, allow, prefer, require, verify-ca or verify-full";
                self.mode = Some(word.parse().map_err(|_| expected)?);
            }
            "ssl" => self.mode = self.mode.or(Some(if flag()? { Mode::Required } else { Mode::Off })),
            "ssldisabled" => self.mode = flag()?.then_some(Mode::Off).or(self.mode),
            "sslverifycert" => self.checks_issuer = Some(flag()?),
            "sslverifyidentity" | "sslcheckhostname" | "sslverifyservercert" => {
                self.checks_name = Some(flag()?)
            }
            // The system's authorities are always trusted, and libpq checks the name when told to use them.
            "sslrootcert" if value == "system" => self.checks_name = Some(true),
            "sslrootcert" | "sslca" => self.ca = file(),
            "sslcert" => self.cert = file(),
            "sslkey" => self.key = file(),
            _ => return Err(format!("this version cannot honour the option {key}; take it out")),
        }
        Ok(())
    }

    /// The driver's own error for a missing file would not say which.
    pub fn check_files(&self) -> std::io::Result<()> {
        for file in
            [&self.ca, &self.cert, &self.key].into_iter().flatten().filter(|_| self.mode != Some(Mode::Off))
        {
            let named = |error| std::io::Error::other(format!("cannot read {}: {error}", file.display()));
            std::fs::File::open(file).map_err(named)?;
        }
        Ok(())
    }

    /// `None` leaves it to the driver. Naming a file asks for TLS, and naming an authority for checks.
    fn mode(&self) -> Option<Mode> {
        let has_ca = self.ca.is_some();
        Some(match (self.mode, self.checks_issuer, self.checks_name) {
            (Some(Mode::Off), ..) => Mode::Off,
            (_, _, Some(true)) => Mode::CheckName,
            (Some(Mode::Required), issuer, _) if issuer.unwrap_or(has_ca) => Mode::CheckIssuer,
            (Some(mode), ..) => mode,
            (None, Some(false), _) => Mode::Required,
            (None, _, None) if has_ca => Mode::CheckName,
            (None, issuer, _) if issuer.unwrap_or(has_ca) => Mode::CheckIssuer,
            (None, ..) if self.cert.is_some() => Mode::Required,
            (None, ..) => return None,
        })
    }

    pub fn is_unspecified(&self) -> bool {
        self.mode().is_none()
    }

    /// The certificate's file holds the key too, if no other does.
    fn identity(&self) -> Option<(&PathBuf, &PathBuf)> {
        self.cert.as_ref().map(|cert| (cert, self.key.as_ref().unwrap_or(cert)))
    }

    pub fn for_postgres(&self, mut options: PgConnectOptions) -> PgConnectOptions {
        if let Some(mode) = self.mode() {
            options = options.ssl_mode(match mode {
                Mode::Off => PgSslMode::Disable,
                Mode::IfOffered => PgSslMode::Prefer,
                Mode::Required => PgSslMode::Require,
                Mode::CheckIssuer => PgSslMode::VerifyCa,
                Mode::CheckName => PgSslMode::VerifyFull,
            });
        }
        if let Some((cert, key)) = self.identity() {
            options = options.ssl_client_cert(cert).ssl_client_key(key);
        }
        self.ca.iter().fold(options, PgConnectOptions::ssl_root_cert)
    }

    pub fn for_mariadb(&self, mut options: MySqlConnectOptions, is_local: bool) -> MySqlConnectOptions {
        options = options.ssl_mode(match self.mode() {
            None if is_local => MySqlSslMode::Disabled,
            Some(Mode::Off) => MySqlSslMode::Disabled,
            None | Some(Mode::IfOffered) => MySqlSslMode::Preferred,
            Some(Mode::Required) => MySqlSslMode::Required,
            Some(Mode::CheckIssuer) => MySqlSslMode::VerifyCa,
            Some(Mode::CheckName) => MySqlSslMode::VerifyIdentity,
        });
        if let Some((cert, key)) = self.identity() {
            options = options.ssl_client_cert(cert).ssl_client_key(key);
        }
        self.ca.iter().fold(options, MySqlConnectOptions::ssl_ca)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_asks_for_its_checks() {
        for (options, wanted) in [
            ("", None),
            ("ssl_disabled=false", None),
            ("ssl_disabled=True&ssl_ca=a", Some(Mode::Off)),
            ("sslmode=prefer&sslrootcert=a", Some(Mode::IfOffered)),
            ("ssl=true", Some(Mode::Required)),
            ("ssl_cert=a&ssl_key=b", Some(Mode::Required)),
            ("ssl_ca=a&ssl_verify_cert=false", Some(Mode::Required)),
            ("sslmode=require&sslrootcert=a", Some(Mode::CheckIssuer)),
            ("ssl_ca=a&ssl_check_hostname=false", Some(Mode::CheckIssuer)),
            ("ssl_verify_cert=true", Some(Mode::CheckIssuer)),
            ("ssl_ca=a", Some(Mode::CheckName)),
            ("ssl_ca=a&ssl_verify_cert=true", Some(Mode::CheckName)),
            ("ssl-mode=VERIFY_IDENTITY", Some(Mode::CheckName)),
            ("sslrootcert=system", Some(Mode::CheckName)),
        ] {
            let mut tls = Tls::default();
            for (key, value) in form_urlencoded::parse(options.as_bytes()) {
                tls.set(&key, &value).unwrap();
            }
            assert_eq!(tls.mode(), wanted, "{options}");
        }
    }
}
