package report

import (
	"fmt"
	"io"
	"strings"

	"github.com/helmflow/helmflow/api"
)

// maxRemarks bounds the releases whose remarks are written out.
const maxRemarks = 200

// remarkBlock is one release's warnings, or the output of one of its hooks.
type remarkBlock struct {
	heading, text string
	warns         bool
}

func remarkBlocks(run *api.RunStatus) (blocks []remarkBlock) {
	more := 0
	for _, r := range pointers(run.Releases) {
		if len(blocks) >= maxRemarks {
			more += min(len(r.Warnings)+len(r.HookOutput), 1)
			continue
		}
		for _, output := range r.HookOutput {
			blocks = append(blocks, remarkBlock{heading: releaseName(run, r) + ": output of the hook " + oneLine(output.Hook, messageWidth), text: fullText(output.Log)})
		}
		if len(r.Warnings) > 0 {
			blocks = append(blocks, remarkBlock{releaseName(run, r) + ": " + countOf(len(r.Warnings), "warning"), fullText(strings.Join(r.Warnings, "\n")), true})
		}
	}
	if more > 0 {
		blocks = append(blocks, remarkBlock{heading: fmt.Sprintf("… and warnings or output of %d more releases (-o json lists all)", more)})
	}
	return blocks
}

func remarksText(run *api.RunStatus) string {
	var sections []string
	for _, block := range remarkBlocks(run) {
		sections = append(sections, block.heading+"\n"+indent(block.text))
	}
	return strings.Join(sections, "\n")
}

// Remarks writes the warnings of a run's releases and their hooks' output, which Summary includes.
func Remarks(w io.Writer, run api.RunStatus) error { return writeLog(w, remarksText(&run)) }
