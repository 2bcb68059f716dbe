package main

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/text"
)

// addJSONFlag gives cmd and its subcommands --json, for emit.
func addJSONFlag(cmd *cobra.Command) {
	cmd.PersistentFlags().Bool("json", false, "print JSON")
}

func wantsJSON(cmd *cobra.Command) bool {
	flag := cmd.Flag("json")
	return flag != nil && flag.Value.String() == "true"
}

// emit prints value as JSON under --json, and otherwise calls text.
func emit[T any](cmd *cobra.Command, value T, text func(io.Writer)) error {
	if wantsJSON(cmd) {
		return printJSON(cmd.OutOrStdout(), value)
	}
	text(cmd.OutOrStdout())
	return nil
}

// emitVerdict is emit for a report that says by itself whether the command failed.
func emitVerdict[T any](cmd *cobra.Command, ok bool, value T, text func(io.Writer)) error {
	if err := emit(cmd, value, text); err != nil || ok {
		return err
	}
	return errReported
}

// printJSON also escapes the characters that JSON allows and a terminal would act on.
func printJSON[T any](w io.Writer, value T) error {
	var encoded, out strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// printTable aligns rows under a header, making each cell safe.
func printTable(w io.Writer, header []string, rows [][]string) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range append([][]string{header}, rows...) {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = safe(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	table.Flush()
}

// safe is for any text of a user's that goes to the terminal.
func safe(s string) string { return text.Visible(s) }

// safeLines is safe for text whose line breaks are meant.
func safeLines(s string) string { return text.VisibleExcept(s, "\n") }

// counted returns "1 row" or "2 rows".
func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// linef prints a line, with every argument that is a string made safe.
func linef(w io.Writer, format string, args ...any) {
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			args[i] = safe(text)
		}
	}
	fmt.Fprintln(w, fmt.Sprintf(format, args...))
}

// section prints a title and its items, if there are any.
func section[T any](w io.Writer, title string, items []T, print func(T)) {
	if len(items) > 0 {
		linef(w, "\n%s", title)
	}
	for _, item := range items {
		print(item)
	}
}

func titledTable(w io.Writer, title string, header []string, rows [][]string) {
	if len(rows) > 0 {
		linef(w, "\n%s", title)
		printTable(w, header, rows)
	}
}

func prefixed(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// brief cuts text that --json gives whole.
func brief(text string) string { return shorten(text, 120) }

func shorten(text string, runes int) string {
	if short := fmt.Sprintf("%.*s", runes, text); short != text {
		return short + "…"
	}
	return text
}

var plainWord = regexp.MustCompile(`^[\w%:./@+-]+$`)

// shellWord quotes text for a command that someone will paste into a POSIX shell.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return shellQuote(text)
}

func shellQuote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// progressLines returns a function that prints a count, at most every two seconds and not at first.
func progressLines(w io.Writer, format string) func(int) {
	last := time.Now()
	return func(n int) {
		if time.Since(last) >= 2*time.Second {
			last = time.Now()
			fmt.Fprintf(w, format+"\n", n)
		}
	}
}
