//! Tells text that names a PostgreSQL database, also in a build without that store.

/// The ways in which other clients name a PostgreSQL database.
#[derive(Debug, PartialEq)]
pub(super) enum PostgresForm {
    /// Its scheme may name a driver, as SQLAlchemy's `postgresql+psycopg` does.
    Url,
    /// Its parameters mean other things: its `ssl=true` checks the certificate.
    Jdbc,
    /// libpq's `host=db port=5432`, or Npgsql's `Host=db;Port=5432`.
    Keywords,
}

impl PostgresForm {
    pub fn of(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let start = text.split(['=', '/']).next().unwrap_or_default().trim_end();
        let scheme = start.split(['+', ':']).next().unwrap_or_default();
        let keywords = [
            "host", "hostaddr", "port", "dbname", "database", "user", "server",
        ];
        let mut names = text
            .split('=')
            .rev()
            .skip(1)
            .flat_map(|it| it.trim_end().rsplit([' ', ';']).next());
        if matches!(scheme, "postgres" | "postgresql") && text.contains("://") {
            Some(Self::Url)
        } else if start.starts_with("jdbc:postgresql") {
            Some(Self::Jdbc)
        } else {
            (!start.contains(':') && names.any(|it| keywords.contains(&it)))
                .then_some(Self::Keywords)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PostgresForm::{Jdbc, Keywords, Url};
    use super::*;

    #[test]
    fn other_clients_forms_are_not_taken_for_redis() {
        for (text, form) in [
            (" PostgreSQL+psycopg://db/shop", Some(Url)),
            ("jdbc:postgresql://db/shop?user=app", Some(Jdbc)),
            ("host = db port=5432 password=a://b", Some(Keywords)),
            ("User ID=app;Password=x;Host=db", Some(Keywords)),
            ("postgres:6379,password=x", None),
            ("redis://postgres/0?user=app", None),
            ("host", None),
        ] {
            assert_eq!(PostgresForm::of(text), form, "{text}");
        }
    }
}
