package tuning

import (
	"cmp"
	"maps"
	"strconv"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/workflow"
)

const arrivalKey = "helmflow-arrival"

// ByArrival compares two signals of one workflow. The SDK itself keeps no order among those with different names.
func ByArrival(a, b converter.RawValue) int { return cmp.Compare(arrival(a), arrival(b)) }

func arrival(signal converter.RawValue) int {
	number, _ := strconv.Atoi(string(signal.Payload().GetMetadata()[arrivalKey])) // A worker without these settings has none.
	return number
}

// numbering gives each signal's payload its place among the workflow's signals.
type numbering struct {
	interceptor.WorkerInterceptorBase
}

func (*numbering) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	return &counter{WorkflowInboundInterceptorBase: interceptor.WorkflowInboundInterceptorBase{Next: next}}
}

type counter struct {
	interceptor.WorkflowInboundInterceptorBase
	signals int
}

func (c *counter) HandleSignal(ctx workflow.Context, in *interceptor.HandleSignalInput) error {
	c.signals++
	numbered := &commonpb.Payload{Metadata: map[string][]byte{converter.MetadataEncoding: []byte(converter.MetadataEncodingNil)}}
	if sent := in.Arg.GetPayloads(); len(sent) > 0 {
		clear(numbered.Metadata)
		maps.Copy(numbered.Metadata, sent[0].GetMetadata())
		numbered.Data = sent[0].GetData()
	}
	numbered.Metadata[arrivalKey] = []byte(strconv.Itoa(c.signals))
	in.Arg = &commonpb.Payloads{Payloads: []*commonpb.Payload{numbered}}
	return c.Next.HandleSignal(ctx, in)
}
