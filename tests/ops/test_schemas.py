import modelrun
import torch

# PyTorch's schema does not say that it writes its weight.
CORRECTED = {"aten::_no_grad_embedding_renorm_"}


def describe(schema):
    def parts(argument):
        alias = argument.alias_info
        marks = alias and (alias.is_write, alias.before_set, alias.after_set)
        return argument.name, str(argument.type), argument.N, repr(argument.default_value), argument.kwarg_only, marks

    return [parts(argument) for argument in schema.arguments], [parts(result)[1:] for result in schema.returns]


def test_every_aten_schema_is_pytorchs():
    ours = modelrun.operators()
    different, compared = [], 0
    for theirs in torch._C._jit_get_all_schemas():
        name = theirs.name + (f".{theirs.overload_name}" if theirs.overload_name else "")
        if name.startswith("aten::") and name in ours and name not in CORRECTED:
            compared += 1
            if ours[name] != str(theirs) and describe(torch._C.parse_schema(ours[name])) != describe(theirs):
                different.append(f"ours:   {ours[name]}\ntheirs: {theirs}")
    assert compared > 0
    assert not different, "\n".join(different)
