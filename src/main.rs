fn main() -> std::process::ExitCode {
    zcode_bridge::cli::main()
}
