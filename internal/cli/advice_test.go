package cli

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// filledIn stands for whatever a message has in the place of a verb or an expression.
const filledIn = "1"

var (
	verb = regexp.MustCompile(`%(\[\d\])?[a-z]`)
	// A command ends with its clause or its line, or with the quotes around it.
	advised = regexp.MustCompile("(?m)(?:^|: |['`\"])helmflow ([a-z]+)\\b([^;'`\"\n]*)")
)

// textOf joins the literals of a sum of strings.
func textOf(node ast.Node) (text string, hasLiteral bool) {
	switch node := node.(type) {
	case *ast.BasicLit:
		text, err := strconv.Unquote(node.Value)
		return verb.ReplaceAllString(text, filledIn), err == nil
	case *ast.BinaryExpr:
		left, leftHas := textOf(node.X)
		right, rightHas := textOf(node.Y)
		return left + right, leftHas || rightHas
	}
	return filledIn, false
}

// messages returns the texts of the product's source, apart from the help.
func messages(t *testing.T) (texts []string) {
	require.NoError(t, filepath.WalkDir("../..", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || regexp.MustCompile(`_test.go$|/(e2e|examples|testing)/`).MatchString(path) {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		ast.Inspect(file, func(node ast.Node) bool {
			if field, is := node.(*ast.KeyValueExpr); is {
				name, _ := field.Key.(*ast.Ident)
				return name == nil || name.Name != "Long" && name.Name != "Example"
			}
			text, isText := textOf(node)
			if isText {
				texts = append(texts, text)
			}
			return !isText
		})
		return err
	}))
	return texts
}

func TestEveryCommandThatAMessageAdvisesCanBePasted(t *testing.T) {
	checked := 0
	for _, text := range messages(t) {
		for _, match := range advised.FindAllStringSubmatch(text, -1) {
			cmd, _, err := newRoot(&app{}).Find(match[1:2])
			if err != nil || text == "helmflow template replaces the .yaml files under this folder.\n" {
				continue // It is a sentence about helmflow.
			}
			if match[1] == "runs" && !strings.HasSuffix(text, match[0]) || strings.HasPrefix(match[2], " no ") || strings.HasPrefix(match[2], " all ") {
				continue // So is "helmflow runs no commands".
			}
			checked++
			require.NotRegexp(t, `[|,<>]|\b[A-Z]{3,}\b`, match[2], "%q has alternatives or placeholders", text)
			require.NoError(t, cmd.ParseFlags(strings.Fields(strings.Replace(match[2], "--action "+filledIn, "", 1))), text)
			require.NoError(t, cmd.ValidateArgs(cmd.Flags().Args()), text)
		}
	}
	require.Greater(t, checked, 20)
}

func TestHelpHasACommandsOwnFlagsFirstAndFitsATerminal(t *testing.T) {
	deploy, _, err := newRoot(&app{}).Find([]string{"deploy"})
	require.NoError(t, err)
	_, flags, _ := strings.Cut(deploy.UsageString(), "Flags:")
	require.Regexp(t, `(?s)--var .*Flags for Temporal:.*--profile .*Flags for the cluster.*--kube-context `, flags)
	require.NotRegexp(t, `(?m)^.{81}`, flags)
}
