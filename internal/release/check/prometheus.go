package check

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/expression"
)

const queryPath = "api/v1/query"

func (s Sampler) query(ctx context.Context, c api.Check) Sample {
	status, body, err := s.ask(ctx, *c.Prometheus, c.Access)
	if err != nil {
		return unreached(err)
	}
	return judgeAnswer(c.Pass, status, body)
}

func (s Sampler) ask(ctx context.Context, p api.PrometheusCheck, access api.Access) (status int, body []byte, _ error) {
	if p.Service != "" {
		namespace, service, _ := strings.Cut(p.Service, "/")
		result := s.Cluster.Typed.CoreV1().RESTClient().Get().Namespace(namespace).Resource("services").Name(service).SubResource("proxy").
			Suffix(queryPath).Param("query", p.Query).MaxRetries(0).Do(ctx).StatusCode(&status)
		body, err := result.Raw()
		if status == http.StatusBadRequest || status == http.StatusUnprocessableEntity {
			err = nil // That is how Prometheus refuses a query.
		}
		return status, body, err
	}
	address, err := url.Parse(p.URL)
	if err != nil {
		return 0, nil, err
	}
	parameters := address.Query()
	parameters.Set("query", p.Query)
	address.RawQuery = parameters.Encode()
	return s.get(ctx, address.JoinPath(queryPath).String(), access)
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
		Data          struct {
			ResultType string
			Result     json.RawMessage
		}
	}
	if err := json.Unmarshal(body, &answer); err != nil || answer.Status == "" {
		return unknown(fmt.Sprintf("status %d, and no answer of Prometheus", status), nil)
	} else if answer.Status != "success" {
		return unknown(fmt.Sprintf("Prometheus refuses the query with status %d", status), errors.New(answer.Error))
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
