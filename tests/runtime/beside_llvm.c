/* Kiln in one process with another copy of LLVM, whose symbols are global. This program links neither: it
 * takes the two libraries' paths, in the order in which to load them, and then uses each twice, in turn. */
#include <dlfcn.h>
#include <kiln/kiln.h>
#include <llvm-c/Core.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <stdio.h>
#include <string.h>

#define FIND(library, name) (__extension__(__typeof__(name) *) dlsym(library, #name))

static bool kiln_works(void *kiln) {
  kiln_module *module = NULL;
  kiln_kernel *kernel = NULL;
  kiln_client *client = NULL;
  kiln_client_options options = {.size = sizeof options, .device = "cpu", .cache_dir = ""};
  float values[] = {1, 2};
  kiln_arg args[] = {{.type = KILN_F32, .rank = 1, .shape = (int64_t[]){2}},
                     {.scalar = {.type = KILN_I64, .i = 3}}};
  bool works =
      FIND(kiln, kiln_module_load)("tests/runtime/kernels.kiln", &module) == KILN_OK &&
      FIND(kiln, kiln_kernel_create)(module, "scale", NULL, 0, &kernel) == KILN_OK &&
      FIND(kiln, kiln_client_create)(&options, &client) == KILN_OK &&
      FIND(kiln, kiln_handle_import)(client, values, sizeof values, NULL, NULL, &args[0].handle) == KILN_OK &&
      FIND(kiln, kiln_client_execute)(client, kernel, args, 2) == KILN_OK;
  FIND(kiln, kiln_handle_release)(args[0].handle);
  FIND(kiln, kiln_client_release)(client);
  FIND(kiln, kiln_kernel_release)(kernel);
  FIND(kiln, kiln_module_release)(module);
  return works && values[0] == 3 && values[1] == 6 && !dlsym(kiln, "LLVMContextCreate");
}

/* Compiles a function that returns 4242. */
static bool llvm_works(void *llvm) {
  const char *triple = "x86_64-unknown-linux-gnu";
  FIND(llvm, LLVMInitializeX86TargetInfo)();
  FIND(llvm, LLVMInitializeX86Target)();
  FIND(llvm, LLVMInitializeX86TargetMC)();
  FIND(llvm, LLVMInitializeX86AsmPrinter)();
  LLVMTargetRef target = NULL;
  LLVMMemoryBufferRef assembly = NULL;
  char *error = NULL;
  if (FIND(llvm, LLVMGetTargetFromTriple)(triple, &target, &error))
    return false;
  LLVMContextRef context = FIND(llvm, LLVMContextCreate)();
  LLVMModuleRef module = FIND(llvm, LLVMModuleCreateWithNameInContext)("other", context);
  LLVMTypeRef i32 = FIND(llvm, LLVMInt32TypeInContext)(context);
  LLVMValueRef function =
      FIND(llvm, LLVMAddFunction)(module, "f", FIND(llvm, LLVMFunctionType)(i32, NULL, 0, false));
  LLVMBuilderRef builder = FIND(llvm, LLVMCreateBuilderInContext)(context);
  FIND(llvm, LLVMPositionBuilderAtEnd)(builder,
                                       FIND(llvm, LLVMAppendBasicBlockInContext)(context, function, ""));
  FIND(llvm, LLVMBuildRet)(builder, FIND(llvm, LLVMConstInt)(i32, 4242, false));
  LLVMTargetMachineRef machine = FIND(llvm, LLVMCreateTargetMachine)(
      target, triple, "", "", LLVMCodeGenLevelDefault, LLVMRelocDefault, LLVMCodeModelDefault);
  bool works =
      !FIND(llvm, LLVMTargetMachineEmitToMemoryBuffer)(machine, module, LLVMAssemblyFile, &error,
                                                       &assembly) &&
      memmem(FIND(llvm, LLVMGetBufferStart)(assembly), FIND(llvm, LLVMGetBufferSize)(assembly), "$4242", 5);
  FIND(llvm, LLVMDisposeMemoryBuffer)(assembly);
  FIND(llvm, LLVMDisposeTargetMachine)(machine);
  FIND(llvm, LLVMDisposeBuilder)(builder);
  FIND(llvm, LLVMContextDispose)(context);
  return works;
}

int main(int argc, char **argv) {
  for (int turn = 0; turn < 4 && argc == 3; turn++) {
    const char *path = argv[1 + turn % 2];
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    if (!library || !(dlsym(library, "kiln_free") ? kiln_works(library) : llvm_works(library))) {
      printf("%s does not work on turn %d: %s\n", path, turn, library ? "a wrong result" : dlerror());
      return 1;
    }
  }
  return argc == 3 ? 0 : 2;
}
