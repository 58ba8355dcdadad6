package internal_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	soakTag      = regexp.MustCompile(`(?m)^//go:build (.*[ (])?soak\b`)
	testFunction = regexp.MustCompile(`(?m)^func (Test\w*)\(\w+ \*testing\.T\)`)
	partName     = regexp.MustCompile(`'(soak-\S+) took`)
)

// soakTest is a test function, with its package as the Makefile names it.
type soakTest struct{ directory, name string }

// soakTests returns the tests that are under the soak tag or are named TestSoak, for every platform.
func soakTests(t *testing.T) []soakTest {
	t.Helper()
	var tests []soakTest
	root := os.DirFS("..")
	require.NoError(t, fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == ".git" {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(root, path)
		tagged := soakTag.Match(source)
		for _, match := range testFunction.FindAllStringSubmatch(string(source), -1) {
			if tagged || strings.HasPrefix(match[1], "TestSoak") {
				tests = append(tests, soakTest{"./" + filepath.Dir(path), match[1]})
			}
		}
		return err
	}))
	return tests
}

// soakCommand is the words of a "go test" that a part runs with the soak tag.
type soakCommand struct {
	part  string
	words []string
}

// soakCommands asks make what "make soak" would run.
func soakCommands(t *testing.T) []soakCommand {
	t.Helper()
	// The test cache does not see what make reads.
	_, err := os.Stat("../Makefile")
	require.NoError(t, err)
	dryRun := exec.Command("make", "-C", "..", "--dry-run", "soak")
	dryRun.Env = append(os.Environ(), "MAKEFLAGS=")
	out, err := dryRun.CombinedOutput()
	require.NoError(t, err, "%s", out)
	var commands []soakCommand
	for line := range strings.Lines(string(out)) {
		if !strings.Contains(line, "-tags soak") {
			continue
		}
		part := partName.FindStringSubmatch(line)
		require.NotNil(t, part, "this command does not print its time: %s", line)
		commands = append(commands, soakCommand{part[1], strings.Fields(strings.ReplaceAll(line, "'", ""))})
	}
	return commands
}

// matches reports whether the command has that flag, with a pattern that matches the name.
func (c soakCommand) matches(flag, name string) bool {
	i := slices.Index(c.words, flag)
	return i >= 0 && regexp.MustCompile(c.words[i+1]).MatchString(name)
}

func (c soakCommand) runs(test soakTest) bool {
	return slices.Contains(c.words, test.directory) && c.matches("-run", test.name) && !c.matches("-skip", test.name)
}

func TestEachSoakTestBelongsToOnePart(t *testing.T) {
	tests, commands := soakTests(t), soakCommands(t)
	require.NotEmpty(t, tests)
	for _, test := range tests {
		var parts []string
		for _, command := range commands {
			if command.runs(test) {
				parts = append(parts, command.part)
			}
		}
		if len(parts) != 1 {
			t.Errorf("%s in %s must be in one part of make soak, and is in %v", test.name, test.directory, parts)
		}
	}
	for _, command := range commands {
		if !slices.ContainsFunc(tests, command.runs) {
			t.Errorf("make %s runs no test", command.part)
		}
	}
}
