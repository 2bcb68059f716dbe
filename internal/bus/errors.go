package bus

import (
	"context"
	"errors"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"
)

// hasCondition reads the text, because an azservicebus.Error does not unwrap.
func hasCondition(err error, condition amqp.ErrCond) bool {
	return err != nil && strings.Contains(err.Error(), string(condition))
}

func hasCode(err error, code azservicebus.Code) bool {
	sdkError, ok := errors.AsType[*azservicebus.Error](err)
	return ok && sdkError.Code == code
}

// IsUnauthorised reports whether the broker has refused for the lack of a right.
func IsUnauthorised(err error) bool {
	return hasCondition(err, amqp.ErrCondUnauthorizedAccess) || hasCode(err, azservicebus.CodeUnauthorizedAccess)
}

func isLockLost(err error) bool {
	return hasCode(err, azservicebus.CodeLockLost) || hasCondition(err, "com.microsoft:session-lock-lost")
}

// isBusy reports a broker that answered, if only to say "later". A new
// connection would not help, and could cost the locks in hand.
func isBusy(err error) bool {
	return hasCondition(err, "com.microsoft:server-busy") || hasCondition(err, "status code 503") || hasCode(err, azservicebus.CodeTimeout)
}

// NeedsSession reports whether err is an entity's refusal of a receiver that has accepted no session.
func NeedsSession(err error) bool {
	return hasCondition(err, amqp.ErrCondNotAllowed) && strings.Contains(strings.ToLower(err.Error()), "session")
}

// isContextEnd reports a wait that ended with its context, as an idle one does.
func isContextEnd(err error) bool {
	return !errors.Is(err, errStuck) && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled))
}

func keepsConnection(err error) bool {
	_, linkOnly := errors.AsType[*amqp.LinkError](err)
	return err == nil || linkOnly || isBusy(err) || errors.Is(err, errPanic)
}
