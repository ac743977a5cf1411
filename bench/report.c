/* Rows as a table or as JSON, printed as they come in. */
#include "bench.h"
#include "timing.h"

#include <stdio.h>

#define TABLE_ROW "%-38s %15s %10s %8s %8s %9s"

/* The fastest of the scores from `first` on, or NULL. */
static const Score *fastest(const Row *row, int first) {
  const Score *best = NULL;
  for (const Score *score = row->scores + first; score < row->scores + row->score_count; score++)
    if (score->seconds > 0 && (!best || score->seconds < best->seconds))
      best = score;
  return best;
}

static Summary summarize(Report *report, const Row *row) {
  const Score *own = row->kind == ROW_CEILING ? fastest(row, 0) : row->scores, *peer = fastest(row, 1);
  if (row->error[0] || !own)
    return (Summary){0};
  Summary summary = {.seconds = own->seconds};
  double rate = (row->flops + row->bytes) / own->seconds;
  double *peak = row->flops > 0 ? &report->peak_flops : &report->peak_bytes;
  if (row->kind == ROW_CEILING) {
    *peak = rate;
    return summary;
  }
  if (*peak > 0 && (row->bytes > 0 || row->is_f32))
    summary.of_ceiling = rate / *peak;
  if (peer)
    summary.of_peer = peer->seconds / own->seconds;
  return summary;
}

static Label speed_label(const Row *row, double seconds) {
  if (row->kind == ROW_LATENCY)
    return duration_label(seconds);
  Label label;
  double rate = (row->flops + row->bytes) / seconds * 1e-9;
  if (row->flops > 0 && rate >= 1e4)
    sprintf(label.text, "%.1f TFLOP/s", rate * 1e-3);
  else
    sprintf(label.text, "%.1f %s", rate, row->flops > 0 ? "GFLOP/s" : "GB/s");
  return label;
}

static void print_table_row(const Row *row, Summary summary) {
  if (row->error[0]) {
    printf("%-38s FAILED: %s%s%s\n", row->name.text, row->error, row->choice.text[0] ? ", with " : "",
           row->choice.text);
    return;
  }
  char of_ceiling[16] = "", of_peer[16] = "";
  if (summary.of_ceiling > 0)
    snprintf(of_ceiling, sizeof of_ceiling, "%.0f%%", 100 * summary.of_ceiling);
  if (summary.of_peer > 0)
    snprintf(of_peer, sizeof of_peer, "%.2fx", summary.of_peer);
  printf(TABLE_ROW, row->name.text, row->kind == ROW_LATENCY ? "" : speed_label(row, summary.seconds).text,
         duration_label(summary.seconds).text, of_ceiling, of_peer,
         row->first_launch > 0 ? duration_label(row->first_launch).text : "");
  if (row->choice.text[0])
    printf("  [%s]", row->choice.text);
  for (int i = row->kind == ROW_CEILING ? 0 : 1; i < row->score_count; i++) {
    const Score *score = &row->scores[i];
    printf("  %s: %s", score->name, score->seconds > 0 ? speed_label(row, score->seconds).text : score->note);
  }
  putchar('\n');
}

static void print_json_text(const char *before, const char *text) {
  printf("%s\"", before);
  for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
    if (*c < ' ' || *c == '"' || *c == '\\')
      printf("\\u%04x", *c);
    else
      putchar(*c);
  }
  putchar('"');
}

static void print_json_figure(const char *key, double value) {
  if (value > 0)
    printf(", \"%s\": %.6g", key, value);
}

static void print_json_speed(const Row *row, double seconds) {
  if (seconds <= 0)
    return;
  print_json_figure("seconds", seconds);
  print_json_figure("gflops", row->flops / seconds * 1e-9);
  print_json_figure("gbytes", row->bytes / seconds * 1e-9);
}

static void print_json_row(const Row *row, Summary summary) {
  print_json_text("\n  {\"name\": ", row->name.text);
  print_json_speed(row, summary.seconds);
  print_json_figure("of_ceiling", summary.of_ceiling);
  print_json_figure("of_fastest_peer", summary.of_peer);
  print_json_figure("first_launch_seconds", row->first_launch);
  if (row->choice.text[0])
    print_json_text(", \"choice\": ", row->choice.text);
  if (row->error[0])
    print_json_text(", \"error\": ", row->error);
  int first = row->kind == ROW_CEILING ? 0 : 1;
  printf(", \"%s\": [", row->kind == ROW_CEILING ? "methods" : "peers");
  for (int i = first; i < row->score_count; i++) {
    print_json_text(i > first ? ", {\"name\": " : "{\"name\": ", row->scores[i].name);
    print_json_speed(row, row->scores[i].seconds);
    if (row->scores[i].note[0])
      print_json_text(", \"note\": ", row->scores[i].note);
    putchar('}');
  }
  printf("]}");
}

void report_begin(const Report *report, const char *device, const char *model) {
  if (report->is_json) {
    print_json_text("{\"device\": ", device);
    print_json_text(", \"model\": ", model);
    printf(", \"rows\": [");
  } else {
    printf("%s: %s\n", device, model);
    printf(TABLE_ROW "  [tuned choice], peers\n", "", "speed", "time", "ceiling", "vs peer", "1st call");
  }
  fflush(stdout);
}

Summary report_row(Report *report, const Row *row) {
  Summary summary = summarize(report, row);
  if (report->is_json && report->rows > 0)
    putchar(',');
  (report->is_json ? print_json_row : print_table_row)(row, summary);
  report->rows++;
  fflush(stdout);
  return summary;
}

void report_end(const Report *report) {
  if (report->is_json)
    puts("\n]}");
}
