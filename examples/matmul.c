/* Multiplies two raw, row-major f32 matrices, such as NumPy's `tofile` writes:
 *   cat a.bin b.bin | example-matmul examples/kernels/matmul.kiln M N K > c.bin */
#include <err.h>
#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>

static void check(kiln_status status) {
  if (status != KILN_OK)
    errx(1, "%s", kiln_error_message());
}

int main(int argc, char **argv) {
  if (argc != 5)
    errx(2, "expected matmul.kiln M N K, and both matrices on standard input");
  int64_t m = strtol(argv[2], NULL, 10), n = strtol(argv[3], NULL, 10), k = strtol(argv[4], NULL, 10);
  if (m < 1 || n < 1 || k < 1 || (m | n | k) >= 1 << 30)
    errx(2, "M, N and K must be positive, and below 2^30");
  size_t a_size = m * k * sizeof(float), b_size = k * n * sizeof(float), c_size = m * n * sizeof(float);
  char *input = malloc(a_size + b_size), *product = malloc(c_size);
  if (!input || !product || fread(input, a_size + b_size, 1, stdin) != 1 || getchar() != EOF)
    errx(1, "%s", input && product ? "the input is not exactly M*K + K*N floats" : "out of memory");

  kiln_client *client;
  kiln_module *module;
  kiln_kernel *kernel;
  kiln_arg args[] = {{.type = KILN_F32, .rank = 2, .shape = (int64_t[]){m, k}},
                     {.type = KILN_F32, .rank = 2, .shape = (int64_t[]){k, n}},
                     {.type = KILN_F32, .rank = 2, .shape = (int64_t[]){m, n}}};
  check(kiln_client_open("cpu", NULL, &client)); /* or "cuda:0" */
  check(kiln_module_load(argv[1], &module));
  check(kiln_kernel_create(module, "matmul", NULL, 0, &kernel));
  check(kiln_handle_create_from_host(client, input, a_size, &args[0].handle));
  check(kiln_handle_create_from_host(client, input + a_size, b_size, &args[1].handle));
  check(kiln_handle_create(client, c_size, &args[2].handle));
  check(kiln_client_execute(client, kernel, args, 3)); /* the first launch compiles and tunes */
  check(kiln_client_read(client, args[2].handle, 0, c_size, product));
  if (fwrite(product, c_size, 1, stdout) != 1 || fflush(stdout) != 0)
    err(1, "standard output");
  exit(0); /* a program that goes on would release the handles, kernel, module and client */
}
