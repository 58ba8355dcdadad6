package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

const dockerfile = "deploy/Dockerfile"

// recipe is what the Dockerfile says: one stage that compiles, and one that makes the image.
type recipe struct {
	// compile is a shell command, and compiled the file that it writes.
	compile, compiled string
	base, user        string
	copies            []copied
	env, entrypoint   []string
}

type copied struct{ from, to string }

// readRecipe refuses whatever it would not build as Docker does.
func readRecipe(text string) (r recipe, _ error) {
	stage := 0
	for line := range strings.Lines(strings.ReplaceAll(text, "\\\n", " ")) {
		words := strings.Fields(line)
		if len(words) == 0 || strings.HasPrefix(words[0], "#") {
			continue
		}
		instruction, args := words[0], words[1:]
		if instruction == "FROM" {
			stage++
		}
		switch {
		case stage == 1 && slices.Contains([]string{"FROM", "WORKDIR", "COPY", "ARG"}, instruction):
		case stage == 1 && instruction == "RUN" && r.compile == "":
			r.compile = strings.Join(slices.DeleteFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--mount=") }), " ")
		case stage == 2 && instruction == "FROM" && len(args) == 1:
			r.base = args[0]
		case stage == 2 && instruction == "COPY" && len(args) == 3 && strings.HasPrefix(args[0], "--from=") && strings.Contains(r.compile, "-o "+args[1]+" "):
			r.compiled, r.copies = args[1], append(r.copies, copied{args[1], args[2]})
		case stage == 2 && instruction == "COPY" && len(args) == 2:
			r.copies = append(r.copies, copied{args[0], args[1]})
		case stage == 2 && instruction == "ENV" && len(args) == 1:
			r.env = append(r.env, args[0])
		case stage == 2 && instruction == "USER" && len(args) == 1:
			r.user = args[0]
		case stage == 2 && instruction == "ENTRYPOINT" && json.Unmarshal([]byte(strings.Join(args, " ")), &r.entrypoint) == nil:
		default:
			return r, fmt.Errorf("%s: only Docker can follow %q; teach it to deploy/image/recipe.go", dockerfile, strings.Join(words, " "))
		}
	}
	return r, nil
}
