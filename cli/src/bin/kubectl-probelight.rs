//! The same program under the name that makes it `kubectl probelight`.

fn main() -> std::process::ExitCode {
    probelight::main()
}
