//! `probelight`.

fn main() -> std::process::ExitCode {
    probelight::main()
}
