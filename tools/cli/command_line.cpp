#include <modelrun/device.h>
#include <modelrun/dtype.h>
#include <modelrun/error.h>
#include <modelrun/module.h>

#include <CLI/CLI.hpp>
#include <filesystem>

#include "display/terminal.h"
#include "display/text.h"
#include "options.h"

namespace modelrun::cli {
namespace {

constexpr const char* kExamples = R"(Examples:
  modelrun model.pkg --input x.npy
  modelrun model.pkg --input input_ids=ids.npy --input attention_mask=mask.npy --output out.npz
  modelrun model.pkg --method encode --input x.npy --arg sr=16000
  modelrun resnet.pkg --input photo.jpg --top 5
  modelrun model.pkg --input photo.npy --top 5 --labels classes.txt
  modelrun model.pkg --input dataset.npy --batch-size 64 --output scores.npy
  modelrun model.pkg --input x.npy --expect reference.npy
  modelrun inspect model.pkg

Make a package with modelrun.export() in Python, or with modelrun-convert.
The exit status is 0 on success, 1 for a bad model or input, and 2 for bad usage.)";

/// Accepts the names that `parse` does.
template <class Parse>
CLI::Validator parsed_by(Parse parse) {
  return {[parse](const std::string& name) -> std::string {
            try {
              parse(name);
              return "";
            } catch (const Error& error) {
              return error.what();
            }
          },
          ""};
}

CLI::Validator at_least(double least, const std::string& expectation) {
  return {[=](const std::string& text) -> std::string {
            double number = 0;
            const bool valid = CLI::detail::lexical_cast(text, number) && number >= least && std::isfinite(number);
            return valid ? "" : fmt::format("expected {}, but found '{}'", expectation, text);
          },
          ""};
}

CLI::Validator positive() { return at_least(std::numeric_limits<double>::min(), "a positive number"); }
CLI::Validator not_negative() { return at_least(0, "zero or a positive number"); }

CLI::Validator assignment() {
  return {[](const std::string& text) -> std::string {
            const size_t equals = text.find('=');
            return equals != 0 && equals != std::string::npos ? "" : fmt::format("expected NAME=VALUE, not '{}'", text);
          },
          ""};
}

CLI::Validator array_file() {
  return {[](const std::string& path) -> std::string {
            return path.ends_with(".npy") || path.ends_with(".npz") ? "" : "the name must end in .npy or .npz";
          },
          ""};
}

class Parser {
 public:
  Parser() : app_("Runs PyTorch modules from packages and TorchScript files.", "modelrun") {
    // Leftovers are reported by check_leftovers(), which can suggest what was meant.
    app_.allow_extras();
    app_.require_subcommand(0, 1);
    app_.get_formatter()->enable_footer_formatting(false);
    app_.set_version_flag("--version", "modelrun " MODELRUN_VERSION);
    app_.usage("Usage: modelrun MODEL [OPTIONS]\n       modelrun SUBCOMMAND ...");
    app_.footer(kExamples);
    describe_run(app_);
    describe_run(subcommand(Command::Run, "run", "Run a method; the word may be left out", kExamples));
    describe_inspect(subcommand(Command::Inspect, "inspect", "Show signatures, modules, operators and metadata",
                                "Examples:\n  modelrun inspect model.pkg --depth 1\n"
                                "  modelrun inspect model.pkg --graph model.svg"));
    describe_verify(subcommand(Command::Verify, "verify", "Check the program, its operators and the weights' checksum",
                               "Example:\n  modelrun verify model.pkg"));
    describe_bench(subcommand(Command::Bench, "bench", "Time a method, on given or generated inputs",
                              "Examples:\n  modelrun bench model.pkg --size batch=8 --threads 2\n"
                              "  modelrun bench model.pkg --input x.npy --profile trace.json"));
    describe_ops(subcommand(Command::Ops, "ops", "List the operators' schemas", "Example:\n  modelrun ops conv"));
    describe_ir(subcommand(Command::Ir, "ir", "Print the graphs of a package, or reformat a text graph",
                           "Example:\n  modelrun ir model.pkg --optimized"));
    describe_pack(subcommand(Command::Pack, "pack", "Make a package whose forward() is a text graph",
                             "Example:\n  modelrun pack graph.ir -o model.pkg"));
  }

  std::optional<Options> parse(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::CallForHelp&) {
      print(app_.help());
      return std::nullopt;
    } catch (const CLI::CallForVersion& version) {
      print_line("{}", version.what());
      return std::nullopt;
    } catch (const CLI::ParseError& error) {
      throw UsageError(error.what());
    }
    const CLI::App& chosen = app_.get_subcommands().empty() ? app_ : *app_.get_subcommands().front();
    check_leftovers(chosen);
    // An unset shell variable must not turn `--expect "$reference"` into no check at all.
    for (const CLI::Option* option : chosen.get_options()) {
      if (option->nonpositional() && std::ranges::count(option->results(), "") > 0) {
        throw UsageError(fmt::format("{}: the value is empty", option->get_name()));
      }
    }
    if (options_.file.empty() && options_.command != Command::Ops) {
      throw UsageError(fmt::format("no {} was given", chosen.get_option_no_throw("FILE") ? "file" : "model"));
    }
    if (options_.command == Command::Pack && options_.output.empty()) throw UsageError("pack needs -o MODEL");
    return options_;
  }

 private:
  CLI::App& subcommand(Command command, const std::string& name, const std::string& summary, const char* examples) {
    CLI::App& app = *app_.add_subcommand(name, summary);
    app.usage("")->footer(examples)->callback([this, command] { options_.command = command; });
    command_names_.push_back(name);
    return app;
  }

  void check_leftovers(const CLI::App& chosen) const {
    std::error_code ignored;
    if (&chosen == &app_ && options_.file.find_first_of("./") == std::string::npos &&
        !std::filesystem::exists(options_.file, ignored)) {
      const std::string hint = did_you_mean(options_.file, command_names_);
      if (!hint.empty()) throw UsageError(fmt::format("unknown command '{}'{}", options_.file, hint));
    }
    std::vector<std::string> leftovers = app_.remaining(true);
    std::erase(leftovers, "--");
    if (leftovers.empty()) return;
    const std::string& first = leftovers.front();
    if (!first.starts_with('-')) {
      throw UsageError(fmt::format("unexpected argument '{}'{}", first,
                                   first.find(".np") != std::string::npos ? "; put --input before each input" : ""));
    }
    std::vector<std::string> flags;
    for (const CLI::Option* option : chosen.get_options()) {
      for (const std::string& name : option->get_lnames()) flags.push_back("--" + name);
    }
    const std::string flag = first.substr(0, first.find('='));
    throw UsageError(fmt::format("unknown option '{}'{}", flag, did_you_mean(flag, flags)));
  }

  static CLI::Option* add_repeated(CLI::App& app, const std::string& flag, std::vector<std::string>& values,
                                   const std::string& placeholder, const std::string& help) {
    return app.add_option(flag, values, help)->allow_extra_args(false)->option_text(placeholder);
  }

  void add_model(CLI::App& app) { app.add_option("MODEL", options_.file, "The package")->type_name(""); }
  CLI::Option* add_json(CLI::App& app) { return app.add_flag("--json", options_.json, "Report in JSON"); }
  void add_method(CLI::App& app, const std::string& help) {
    app.add_option("-m,--method", options_.method, help)->type_name("NAME");
  }
  void add_load_ops(CLI::App& app) {
    add_repeated(app, "--load-ops", options_.operator_libraries, "LIBRARY", "Register a shared library's operators");
  }

  void add_call_options(CLI::App& app) {
    add_model(app);
    add_repeated(app, "-i,--input", options_.inputs, "[NAME=]FILE",
                 "An .npy, .npz, JPEG or PNG. Unnamed arrays bind in order, and .npz entries by name");
    add_repeated(app, "-a,--arg", options_.arguments, "NAME=VALUE", "Another argument, as JSON or a bare string")
        ->check(assignment());
    add_method(app, "The method to call instead of forward");
    app.add_option("--device", options_.device, "cpu, cuda or cuda:N")
        ->type_name("NAME")
        ->check(parsed_by([](const std::string& name) { return Device(name); }));
    app.add_option("--dtype", options_.dtype, "Convert the weights: float16, bfloat16, float64")
        ->type_name("NAME")
        ->check(parsed_by(parse_dtype));
    app.add_option("--threads", options_.threads, "How many threads to use; by default OMP_NUM_THREADS, or every core")
        ->type_name("N")
        ->check(not_negative());
    add_load_ops(app);
    app.add_flag("--eval", options_.eval, "Leave training mode first, as the module's eval() does");
    app.add_flag("--no-optimize", options_.no_optimize, "Run the operators one by one, as they were saved");
    app.add_option("--precision", options_.precision, "How exact products are: highest (the default), high or medium")
        ->type_name("NAME")
        ->check(parsed_by(parse_precision));
    app.add_option("--timeout", options_.timeout, "Fail a call that takes longer")
        ->type_name("SECONDS")
        ->check(positive());
    app.add_option("--memory-limit", options_.memory_limit, "Fail a call that needs more, as in 512M or 2G")
        ->option_text("SIZE")
        ->transform(CLI::AsSizeValue(false));
    app.add_option("--profile", options_.profile, "Report where the time goes, and write a Perfetto trace")
        ->type_name("FILE");
    add_json(app);
  }

  void describe_run(CLI::App& app) {
    add_call_options(app);
    app.add_option("-o,--output", options_.output, "Save to an .npz, or the only output to an .npy")
        ->type_name("FILE")
        ->check(array_file());
    app.add_option("--batch-size", options_.batch_size, "Call on N rows of the inputs at a time")
        ->type_name("N")
        ->check(positive());
    app.add_option("--top", options_.top, "Show a classifier's K best classes")->type_name("K")->check(positive());
    app.add_option("--labels", options_.labels, "The classes' names, one to a line or in JSON")->type_name("FILE");
    CLI::Option* expect = app.add_option("--expect", options_.expect, "Fail unless the outputs match this .npy or .npz")
                              ->type_name("FILE");
    app.add_option("--rtol", options_.relative_tolerance, "The relative tolerance of --expect")
        ->option_text("X [1e-4]")
        ->check(not_negative())
        ->needs(expect);
    app.add_option("--atol", options_.absolute_tolerance, "The absolute tolerance of --expect")
        ->option_text("X [1e-5]")
        ->check(not_negative())
        ->needs(expect);
  }

  void describe_bench(CLI::App& app) {
    add_call_options(app);
    add_repeated(app, "--size", options_.sizes, "NAME=N", "A dynamic size of the generated inputs")
        ->check(assignment());
    app.add_option("--warmup", options_.warmup, "Untimed calls after the first")
        ->option_text("N [3]")
        ->check(not_negative());
    CLI::Option* seconds = app.add_option("--seconds", options_.seconds, "How long to measure")
                               ->option_text("SECONDS [2]")
                               ->check(positive());
    app.add_option("--runs", options_.runs, "Time this many calls instead")
        ->option_text("N")
        ->check(positive())
        ->excludes(seconds);
    app.add_flag("--each-precision", options_.each_precision, "Time every precision, and show its error")
        ->excludes("--precision", "--profile");
  }

  void describe_inspect(CLI::App& app) {
    add_model(app);
    app.add_option("--depth", options_.depth, "Show only N levels of submodules")
        ->type_name("N")
        ->check(not_negative());
    CLI::Option* json = add_json(app);
    app.add_flag("--dot", options_.dot, "Print a method's graph in Graphviz's language")->excludes(json);
    app.add_option("--graph", options_.graph, "Draw a method's graph with Graphviz, as .svg, .png, .pdf or .dot")
        ->type_name("FILE")
        ->excludes(json);
    add_method(app, "The method to draw instead of forward");
    add_load_ops(app);
  }

  void describe_verify(CLI::App& app) {
    add_model(app);
    add_load_ops(app);
    add_json(app);
  }

  void describe_ops(CLI::App& app) {
    app.add_option("TEXT", options_.pattern, "List only the names that contain this")->type_name("");
    add_load_ops(app);
    add_json(app);
  }

  void describe_ir(CLI::App& app) {
    app.add_option("FILE", options_.file, "A package or a text graph")->type_name("");
    add_method(app, "Print only this method of the top module");
    app.add_flag("--optimized", options_.optimized, "Print the graph that a call would run");
    add_load_ops(app);
    add_json(app);
  }

  void describe_pack(CLI::App& app) {
    app.add_option("FILE", options_.file, "A text graph")->type_name("");
    app.add_option("-o,--output", options_.output, "The package to write")->type_name("MODEL");
    add_load_ops(app);
  }

  Options options_;
  CLI::App app_;
  std::vector<std::string> command_names_;
};

}  // namespace

std::optional<Options> parse_command_line(int argc, char** argv) { return Parser().parse(argc, argv); }

}  // namespace modelrun::cli
