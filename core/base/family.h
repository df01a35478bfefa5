#pragma once

/// Opens the body of a function, and hands it to a static object of type `Family`. The names are numbered so that
/// several source files can be compiled as one unit.
#define MODELRUN_FAMILY(Family) MODELRUN_FAMILY_WITH_NUMBER(Family, __COUNTER__)
// Expands the number, which pasting would not.
#define MODELRUN_FAMILY_WITH_NUMBER(Family, number) MODELRUN_NUMBERED_FAMILY(Family, number)
#define MODELRUN_NUMBERED_FAMILY(Family, number)                \
  static void define_family_##number();                         \
  static const Family family_##number(&define_family_##number); \
  static void define_family_##number()
