//! Tells text that names a database, also in a build without that store.

/// The ways in which other clients name a database. A URL's scheme may also name a driver, as
/// SQLAlchemy's `postgresql+psycopg` does.
#[derive(Debug, PartialEq)]
pub(super) enum Form {
    PostgresUrl,
    MySqlUrl,
    /// Its parameters mean other things: its `ssl=true` checks the certificate.
    Jdbc,
    /// libpq's `host=db port=5432`, or .NET's `Host=db;Port=5432`.
    Keywords,
    /// The `app:password@tcp(db:3306)/shop` of Go's driver for MySQL.
    GoDsn,
}

impl Form {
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
        let is_jdbc =
            |kind: &&str| (start.strip_prefix("jdbc:")).is_some_and(|it| it.starts_with(kind));
        match scheme {
            "postgres" | "postgresql" if text.contains("://") => Some(Self::PostgresUrl),
            "mysql" | "mysql2" | "mariadb" if text.contains("://") => Some(Self::MySqlUrl),
            _ if ["postgresql", "mysql", "mariadb"].iter().any(is_jdbc) => Some(Self::Jdbc),
            _ if text.contains("@tcp(") && !text.contains("://") => Some(Self::GoDsn),
            _ => (!start.contains(':') && names.any(|it| keywords.contains(&it)))
                .then_some(Self::Keywords),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Form::{GoDsn, Jdbc, Keywords, MySqlUrl, PostgresUrl};
    use super::*;

    #[test]
    fn other_clients_forms_are_not_taken_for_redis() {
        for (text, form) in [
            (" PostgreSQL+psycopg://db/shop", Some(PostgresUrl)),
            ("mysql+pymysql://db/shop", Some(MySqlUrl)),
            ("MariaDB://db/shop", Some(MySqlUrl)),
            ("jdbc:postgresql://db/shop?user=app", Some(Jdbc)),
            ("jdbc:mysql://db/shop?user=app", Some(Jdbc)),
            ("app:pw@tcp(db:3306)/shop", Some(GoDsn)),
            ("host = db port=5432 password=a://b", Some(Keywords)),
            ("User ID=app;Password=x;Host=db", Some(Keywords)),
            ("postgres:6379,password=x", None),
            ("mysql:6379", None),
            ("redis://postgres/0?user=app", None),
            ("host", None),
        ] {
            assert_eq!(Form::of(text), form, "{text}");
        }
    }
}
