package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/semel/semel/internal/local/testbed"
	"github.com/semel/semel/internal/local/testrun"
	"github.com/semel/semel/internal/opsfile"
	"github.com/semel/semel/worker"
)

type tester struct {
	*app
	faults      bool
	only, junit string
	timeout     time.Duration
}

func newTestCommand(a *app) *cobra.Command {
	t := &tester{app: a}
	cmd := &cobra.Command{
		Use:   "test [TESTS...]",
		Short: "Test an operations file, and try every way for it to go wrong",
		Long: "Run the tests in NAME.test.yaml against NAME.yaml, with the real worker on a temporary Postgres.\n" +
			"Each target is replaced by its script, and waits are skipped. No call leaves the machine.",
		RunE: t.run,
	}
	a.addFileFlag(cmd)
	addJSONFlag(cmd)
	cmd.Flags().BoolVar(&t.faults, "faults", false, "run each test again for every copy, crash and lost answer")
	cmd.Flags().StringVar(&t.only, "run", "", "run only the tests whose name matches this `REGEXP`")
	cmd.Flags().StringVar(&t.junit, "junit", "", "also write a JUnit report to `FILE`")
	cmd.Flags().DurationVar(&t.timeout, "timeout", 2*time.Minute, "the real time that one run may take")
	return cmd
}

func testsBeside(operations string) string {
	return strings.TrimSuffix(operations, filepath.Ext(operations)) + ".test" + filepath.Ext(operations)
}

// A testRun is what --json prints.
type testRun struct {
	Passed int              `json:"passed"`
	Failed int              `json:"failed"`
	Tests  []testrun.Report `json:"tests"`
}

func (t *tester) run(cmd *cobra.Command, paths []string) (err error) {
	suites, err := t.suites(paths, cmd.Flag("file").Changed)
	if err := t.require(err); err != nil {
		return err
	}
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	server, err := testbed.StartServer(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	var all testRun
	for _, suite := range suites {
		if len(suites) > 1 && !wantsJSON(cmd) {
			linef(out, "%s", suite.Tests[0].File)
		}
		for _, test := range suite.Tests {
			report := suite.Run(ctx, server, test, t.faults)
			if ctx.Err() != nil {
				return errors.New("stopped before the tests had ended")
			}
			all.Tests = append(all.Tests, report)
			if report.Passed {
				all.Passed++
			} else {
				all.Failed++
			}
			if !wantsJSON(cmd) {
				report.Print(out)
			}
		}
	}
	err = emit(cmd, all, func(w io.Writer) { linef(w, "%d passed, %d failed.", all.Passed, all.Failed) })
	if err := errors.Join(err, t.writeJUnit(all.Tests)); err != nil || all.Failed == 0 {
		return err
	}
	return errReported
}

func (t *tester) writeJUnit(reports []testrun.Report) error {
	if t.junit == "" {
		return nil
	}
	var report bytes.Buffer
	err := cmp.Or(testrun.WriteJUnit(&report, reports), os.MkdirAll(filepath.Dir(t.junit), 0o755))
	if err := cmp.Or(err, os.WriteFile(t.junit, report.Bytes(), 0o644)); err != nil {
		return fmt.Errorf("--junit: %w", err)
	}
	return nil
}

// suites loads every file before anything runs. fileGiven says that -f names the operations for all of them.
func (t *tester) suites(paths []string, fileGiven bool) (suites []testrun.Suite, _ error) {
	only, err := regexp.Compile(t.only)
	if err != nil {
		return nil, fmt.Errorf("--run: %w", err)
	}
	if t.timeout <= 0 {
		return nil, errors.New("--timeout must be more than zero")
	}
	if len(paths) == 0 {
		paths = []string{testsBeside(cmp.Or(t.operationsPath(), defaultFile))}
	}
	var mistakes []error
	for _, path := range paths {
		suite, err := t.suite(path, fileGiven)
		suite.Tests = slices.DeleteFunc(suite.Tests, func(test opsfile.Test) bool { return !only.MatchString(test.Name) })
		mistakes = append(mistakes, err)
		if len(suite.Tests) > 0 {
			suites = append(suites, suite)
		}
	}
	if err := errors.Join(mistakes...); err != nil || suites != nil {
		return suites, err
	}
	return nil, fmt.Errorf("no test's name matches --run %q", t.only)
}

func (t *tester) suite(path string, fileGiven bool) (testrun.Suite, error) {
	s := testrun.Suite{MaxAnswerBytes: t.MaxAnswerBytes, Timeout: t.timeout, Config: func(f *opsfile.File) worker.Config { return t.workerConfig(nil, f, nil) }}
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return s, fmt.Errorf("there is no %s; `semel init DIR` writes one to start from", path)
	}
	ext := filepath.Ext(path)
	name, isTests := strings.CutSuffix(path, ".test"+ext)
	s.Operations = name + ext
	if _, err := os.Stat(s.Operations); err != nil || !isTests || fileGiven {
		s.Operations = t.operationsPath()
	}
	switch {
	case s.Operations == "":
		return s, fmt.Errorf("cannot tell which operations %s tests; name it NAME.test.yaml, beside NAME.yaml, or pass -f FILE", path)
	case filepath.Clean(s.Operations) == filepath.Clean(path):
		return s, fmt.Errorf("%s holds operations; name its tests, as in %s", path, testsBeside(path))
	}
	saved, err := os.ReadFile(setupBeside(s.Operations))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, err
	}
	err = s.Load(path, opsfile.SetupSQL(saved))
	return s, err
}
