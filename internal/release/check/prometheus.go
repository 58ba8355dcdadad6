package check

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/expression"
)

const queryPath = "api/v1/query"

func (s Sampler) query(ctx context.Context, c api.Check) Sample {
	status, body, err := s.get(ctx, c, c.Prometheus.URL, c.Prometheus.Service, func(address *url.URL) *url.URL {
		parameters := address.Query()
		parameters.Set("query", c.Prometheus.Query)
		address.RawQuery = parameters.Encode()
		return address.JoinPath(queryPath)
	})
	if err != nil {
		return unreached(err)
	}
	return judgeAnswer(c.Pass, status, body)
}

// point is a time and a number in a string. A native histogram has none.
type point [2]json.RawMessage

func (p point) number() float64 {
	number, err := strconv.ParseFloat(strings.Trim(string(p[1]), `"`), 64)
	if err != nil {
		return math.NaN()
	}
	return number
}

// judgeAnswer keeps NaN and an empty vector away from CEL, where the first fails every comparison and the second passes them all.
func judgeAnswer(expr string, status int, body []byte) Sample {
	var answer struct {
		Status, Error string
		// With a part of its data missing, VictoriaMetrics sets IsPartial. Thanos, Mimir and Prometheus warn.
		IsPartial bool
		Warnings  []string
		Data      struct {
			ResultType string
			Result     json.RawMessage
		}
	}
	if err := json.Unmarshal(body, &answer); err != nil || answer.Status == "" {
		return unknown(fmt.Sprintf("status %d, and no answer of Prometheus", status), nil)
	} else if answer.Status != "success" {
		return unknown(fmt.Sprintf("Prometheus refuses the query with status %d", status), errors.New(answer.Error))
	} else if status/100 != 2 {
		return unknown(fmt.Sprintf("status %d, though the answer claims success", status), nil)
	}
	// Before version 3, Prometheus has its hints on a query's style among the warnings.
	warnings := slices.DeleteFunc(answer.Warnings, func(warning string) bool { return strings.HasPrefix(warning, "PromQL info") })
	if answer.IsPartial {
		return unknown("the store has only a part of its data", nil)
	} else if len(warnings) > 0 {
		return unknown("the store warns, so it may have only a part of its data", errors.New(warnings[0]))
	}
	var series []struct{ Value point }
	var err error
	switch answer.Data.ResultType {
	case "vector":
		err = json.Unmarshal(answer.Data.Result, &series)
	case "scalar":
		series = make([]struct{ Value point }, 1)
		err = json.Unmarshal(answer.Data.Result, &series[0].Value)
	default:
		return unknown("the query gives neither a number nor an instant vector", nil)
	}
	pass, compileErr := expression.OverResult(expr)
	if err = errors.Join(err, compileErr); err != nil {
		return unknown("the answer cannot be judged", err)
	}
	sample := unknown("no data", nil)
	for i, one := range series {
		number := one.Value.number()
		text := "result " + strconv.FormatFloat(number, 'g', 6, 64)
		if len(series) > 1 {
			text += fmt.Sprintf(" in one of %d series", len(series))
		}
		switch holds, err := pass.Holds(map[string]any{"result": number}); {
		case math.IsNaN(number):
			sample = unknown(text, nil)
		case err != nil:
			sample = unknown(text+", which pass does not fit", err)
		case !holds:
			return judged(false, text)
		case i == 0:
			sample = judged(true, text)
		}
	}
	return sample
}
