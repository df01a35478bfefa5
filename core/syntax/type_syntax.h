#pragma once

#include <modelrun/schema.h>

#include "core/syntax/lexer.h"

/// The parts of the text syntax that schemas and graphs share. Type::str() and Type::parse() live beside them.
namespace modelrun {

/// Reads a type as a graph writes it.
Type parse_type(Lexer& lexer);
/// Reads a type as a schema writes it, into the type, alias, list size and spelling of `argument`.
void parse_argument_type(Lexer& lexer, Argument& argument);

/// `name` itself if it is an identifier, and otherwise in quotes.
std::string format_name(std::string_view name);
/// Reads what format_name() writes.
std::string parse_name(Lexer& lexer);

}  // namespace modelrun
