//! Durations as people type them.

use std::time::Duration;

/// Reads `"500ms"`, `"1.5s"`, `"2 min"` or `"1m 30S"`. An error says what to write instead.
pub fn parse(text: &str) -> Result<Duration, String> {
    let words = words(text);
    let is_number = |word: &str| word.starts_with(|c: char| c.is_ascii_digit());
    let out_of_range = || format!(r#"{text:?} is out of range; write a duration such as "30s""#);
    for (index, &word) in words.iter().enumerate() {
        let unit = words.get(index + 1).copied();
        if !is_number(word) || words == ["0"] {
            continue;
        }
        if unit.is_none_or(is_number) {
            return Err(format!(
                "`{word}` has no unit; write \"{word}s\" for seconds or \"{word}ms\" for milliseconds"
            ));
        }
        if unit == Some("M") {
            return Err(format!(
                "`M` could be minutes or months; write \"{word}m\" for minutes"
            ));
        }
    }
    let explain = |error| match error {
        humantime::DurationError::UnknownUnit { unit, .. } => {
            format!("`{unit}` is not a unit of time; write `ms`, `s`, `m`, `h` or `d`")
        }
        humantime::DurationError::NumberOverflow => out_of_range(),
        _ => format!(
            "{text:?} is not a duration; write a number and a unit, \
             such as \"500ms\", \"1.5s\" or \"1m 30s\""
        ),
    };
    // Term by term, because humantime panics on a sum at the limit of a `Duration`.
    let mut terms = words.chunks(2).map(|term| term.concat().to_lowercase());
    let parse = |term: String| humantime::parse_duration(&term).map_err(explain);
    let first = parse(terms.next().unwrap_or_default())?;
    terms.try_fold(first, |sum, term| {
        sum.checked_add(parse(term)?).ok_or_else(out_of_range)
    })
}

/// Splits at white space, and where a number meets its unit.
fn words(text: &str) -> Vec<&str> {
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut words = Vec::new();
    for mut rest in text.split_whitespace() {
        while !rest.is_empty() {
            let is_number = rest.starts_with(in_number);
            let end = rest.find(|c| in_number(c) != is_number);
            let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
            words.push(word);
            rest = after;
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_at_the_limit_is_refused() {
        let error = parse("213503982334601d 25215s 1000000000ns").unwrap_err();
        assert!(error.contains("out of range"), "{error}");
    }

    #[test]
    fn spellings_that_work() {
        for text in [
            "90s",
            " 90 s ",
            "90S",
            "1.5m",
            "1.5 min",
            "1m30s",
            "1 Minute 30 Seconds",
        ] {
            assert_eq!(parse(text), Ok(Duration::from_secs(90)), "{text}");
        }
        assert_eq!(parse("500MS"), Ok(Duration::from_millis(500)));
        assert_eq!(parse("0"), Ok(Duration::ZERO));
    }

    #[test]
    fn spellings_that_could_be_misread_are_refused() {
        for text in [
            "30", "1m 30", "1 30s", "5M", "1,5s", "-5s", "PT30S", "1:30", "s", "",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn overflow_is_an_error() {
        for text in [
            "99999999999999999999s",
            "18446744073709551615s 1000000000ns",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
