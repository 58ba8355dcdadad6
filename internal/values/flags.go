package values

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
)

// Flags are the arguments of Helm's -f flag and of its --set family.
type Flags struct {
	Files      []string
	Set        []string
	SetString  []string
	SetFile    []string
	SetJSON    []string
	SetLiteral []string

	Helm api.HelmVersion
	// KeepEncrypted leaves SOPS files as they are, for a check without keys.
	KeepEncrypted bool
}

// Layers reads what the flags name (files, http and https URLs, and "-" for
// stdin) and returns the layers in Helm's precedence, checked to merge.
func (f Flags) Layers(ctx context.Context, stdin io.Reader) ([]api.Values, error) {
	var layers []api.Values
	for _, source := range f.Files {
		name, data, err := readSource(ctx, source, stdin)
		if err != nil {
			return nil, err
		}
		layer := api.Values{Name: name, Data: data, Sensitive: true}
		if !f.KeepEncrypted || !Encrypted(data) {
			if layer, err = Decode(ctx, name, data); err != nil {
				return nil, err
			}
		}
		layers = append(layers, layer)
	}
	layers = appendArguments(layers, api.FormatSetJSON, f.SetJSON)
	layers = appendArguments(layers, api.FormatSet, f.Set)
	layers = appendArguments(layers, api.FormatSetString, f.SetString)
	for i, argument := range f.SetFile {
		more, err := setFileLayers(ctx, flagName("set-file", i), argument, stdin)
		if err != nil {
			return nil, err
		}
		layers = append(layers, more...)
	}
	layers = appendArguments(layers, api.FormatSetLiteral, f.SetLiteral)
	if _, err := Merge(f.Helm, layers); err != nil {
		return nil, err
	}
	return layers, nil
}

// flagName names an argument by its place, since any part of its text may be a secret.
func flagName(flag string, index int) string { return fmt.Sprintf("--%s #%d", flag, index+1) }

func appendArguments(layers []api.Values, format api.ValuesFormat, arguments []string) []api.Values {
	for i, argument := range arguments {
		layers = append(layers, api.Values{Name: flagName(string(format), i), Format: format, Data: []byte(argument)})
	}
	return layers
}

var (
	fileAssignment = regexp.MustCompile(`(?s)^((?:\\.|[^\\=,])+)=(?:\{((?:\\.|[^\\}])*)\},?|((?:\\.|[^\\,])*)(?:,|$))`)
	listItem       = regexp.MustCompile(`(?s)(?:\\.|[^\\,])+`)
)

// setFileLayers turns KEY=FILE and KEY={FILE,FILE} into a layer for each file,
// whose bytes stay as they are.
func setFileLayers(ctx context.Context, name, argument string, stdin io.Reader) ([]api.Values, error) {
	var layers []api.Values
	add := func(path, source string) error {
		_, data, err := readSource(ctx, unescape(source), stdin)
		if err != nil {
			return redact.Errorf("%s: %w", name, err)
		}
		layers = append(layers, api.Values{Name: name, Data: data, TargetPath: path})
		return nil
	}
	for argument != "" {
		m := fileAssignment.FindStringSubmatch(argument)
		if m == nil || strings.HasPrefix(m[3], "{") {
			return nil, &Error{Layer: name, Message: "cannot be parsed: write KEY=FILE[,KEY=FILE]"}
		}
		argument = argument[len(m[0]):]
		var err error
		switch path := m[1]; {
		case m[0] == path+"=":
			layers = append(layers, api.Values{Name: name, TargetPath: path})
		case m[2] != "":
			layers = append(layers, api.Values{Name: name, Format: api.FormatSetJSON, Data: []byte(path + "=[]")})
			for i, source := range listItem.FindAllString(m[2], -1) {
				err = errors.Join(err, add(fmt.Sprintf("%s[%d]", path, i), source))
			}
		default:
			err = add(path, m[3])
		}
		if err != nil {
			return nil, err
		}
	}
	return layers, nil
}
