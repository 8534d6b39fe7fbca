#include "flags.h"

#include "table/encoding.h"
#include "table/label_names.h"
#include "usage.h"

namespace finetune {

void add_data_flags(CLI::App& app, TableOptions& to) {
  const auto name = [&](const char* flag, std::string& field, const char* help) {
    return app.add_option(flag, field, help)->type_name("NAME");
  };
  name("--text-column", to.text, "Default: text, sentence, tweet or the like");
  name("--text-pair-column", to.pair, "A second text, which goes with the first");
  name("--label-column", to.label, "Default: label, category or the like");
  const auto take_names = [&to](const std::string& given) {
    try {
      to.label_names = read_label_names(given);
    } catch (const DataError& error) {
      throw CLI::ValidationError("--label-names", error.what());
    }
  };
  app.add_option_function<std::string>("--label-names", take_names,
                                       "What the labels 0, 1, 2 and so on stand for")
      ->type_name("FILE|A,B,C");
  auto* no_header = app.add_flag("--no-header", to.no_header,
                                 "The first line is a row; columns go by number, from 1");
  name("--encoding", to.encoding, "Such as windows-1252. Default: Unicode")
      ->check([](const std::string& given) {
        return is_encoding(given) ? "" : '"' + given + "\" is not an encoding such as windows-1252";
      });
  app.add_flag("--plain-text", to.plain_text,
               "The data is plain text, even if it looks like a table")
      ->excludes(no_header)
      ->excludes("--text-column", "--text-pair-column", "--label-column");
}

void parse_flags(CLI::App& app, int argc, char** argv) {
  // CLI11 would let a switch come twice, and speak of counts for the others.
  for (auto* flag : app.get_options()) flag->take_last();
  app.allow_extras();  // Refused below, without the program's name that CLI11 would put first.
  try {
    app.parse(argc, argv);
    if (app.remaining_size() > 0) throw CLI::ExtrasError(app.remaining());
    for (const auto* flag : app.get_options()) {
      if (flag->count() > 1) throw CLI::ValidationError(flag->get_name() + " is given twice");
    }
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) throw Usage(0, app.help());
    throw Usage(2, std::string(error.what()) + "\nRun with --help for more information.");
  }
}

}  // namespace finetune
