//! Kubernetes' quantities, such as "250m" and "64Mi".

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

pub(crate) fn amount(Quantity(text): &Quantity) -> Option<f64> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let number = text.trim_end_matches(char::is_alphabetic);
    let rank = |units: &[&str]| units.iter().position(|unit| *unit == &text[number.len()..]);
    let scale = match rank(&DECIMAL) {
        Some(rank) => 1000f64.powi(rank as i32 - 3),
        None => 1024f64.powi(rank(&BINARY)? as i32),
    };
    Some(number.parse::<f64>().ok()? * scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_in_every_notation() {
        let read = ["250m", "2", "64Mi", "1G", "1e3", "lots"].map(|q| amount(&Quantity(q.into())));
        assert_eq!(read, [Some(0.25), Some(2.0), Some(67_108_864.0), Some(1e9), Some(1e3), None]);
    }
}
