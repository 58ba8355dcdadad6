// Package yamlfile reads YAML as people save it, within limits, and reports
// faults by line without quoting the text, which may hold secrets.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Error is a fault in a text. Line counts from 1, and is 0 for the whole text.
type Error struct {
	Line    int
	Message string
	// OverLimit says that the text may be valid, but is too large or too deep.
	OverLimit bool
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Message
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Message)
}

// ReadAll reads r, and refuses more than limit bytes.
func ReadAll(r io.Reader, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(data) > limit {
		return nil, TooLarge(limit)
	}
	return data, nil
}

// TooLarge is the error for a text of more than limit bytes.
func TooLarge(limit int) error {
	return &Error{OverLimit: true, Message: fmt.Sprintf("larger than the limit of %d MiB: split it, or check that it is the right file", limit>>20)}
}

// ReadFile reads a file of at most limit bytes. Its errors leave out the path.
func ReadFile(path string, limit int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, WithoutPath(err)
	}
	defer func() { _ = f.Close() }()
	data, err := ReadAll(f, limit)
	return data, WithoutPath(err)
}

// WithoutPath strips the operation and the path from a file error, for callers
// that name the file as the user wrote it.
func WithoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// Normalize returns the text as UTF-8 with LF line ends and no byte order mark.
func Normalize(data []byte) ([]byte, error) {
	saved := data
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	if err != nil {
		return nil, err
	}
	if replaced := []byte(string(utf8.RuneError)); bytes.HasSuffix(data, replaced) && !bytes.HasSuffix(saved, replaced) {
		return nil, &Error{Line: lineAt(data, len(data)), Message: "the text is cut short in the middle of a character: save it again, as UTF-8"}
	}
	data = bytes.TrimLeft(data, "\ufeff") // Some editors add one at each save.
	if bytes.IndexByte(data, '\r') >= 0 {
		data = bytes.ReplaceAll(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	return data, checkCharacters(data)
}

// checkCharacters finds the line, which the YAML parser does not report for these faults.
func checkCharacters(data []byte) error {
	line := 1
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		switch {
		case r == '\n':
			line++
		case r == utf8.RuneError && size == 1:
			return &Error{Line: line, Message: "the text is not UTF-8, and no byte order mark says that it is UTF-16: save it as UTF-8"}
		case r == 0:
			return &Error{Line: line, Message: "the text has NUL characters, as UTF-32 has, and UTF-16 without a byte order mark: save it as UTF-8"}
		case r < ' ' && r != '\t', r >= 0x7f && r < 0xa0 && r != 0x85:
			return &Error{Line: line, Message: fmt.Sprintf("YAML does not allow the control character U+%04X: remove it", r)}
		}
		data = data[size:]
	}
	return nil
}
