package bus

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"
)

// go-amqp closes a link on which a message comes that it cannot decode, and a peek
// that meets one fails whole. This file gets hold of such a message all the same.

const (
	sequenceAnnotation = "x-opt-sequence-number"
	undecodableWords   = "the message holds an AMQP value that cannot be decoded, such as a .NET decimal or char in a property; send it as a string"
)

// undecodable is why a link ended, with what go-amqp left behind.
type undecodable struct {
	cause error
	// message has the sections that came before the value.
	message *azservicebus.ReceivedMessage
	// alone says that no other message followed it. Only then are bytes and the lock token its own.
	alone bool
	bytes int
}

func (u *undecodable) Unwrap() error { return u.cause }

func (u *undecodable) Error() string {
	d := DeliveryOf(u.message)
	return fmt.Sprintf("message %.128q, sequence number %d: %v", d.MessageID, d.Sequence, u.cause)
}

// linkBuffer is where a go-amqp link collects a message's frames.
type linkBuffer interface{ Append([]byte) }

// salvage adds to the error of a link that has ended the message that ended it, if one did.
func (h *linkHook) salvage(err error) error {
	if !isPoison(err) {
		return err
	}
	partial, found := reach[amqp.Message](h.Receiver, "msg")
	raw, buffered := reach[[]byte](h.Receiver, "msgBuf", "b")
	if !found || !buffered || len(partial.DeliveryTag) != len(azservicebus.ReceivedMessage{}.LockToken) {
		return err
	}
	u := &undecodable{cause: err, message: standIn(&partial), bytes: len(raw), alone: bytes.Count(raw, []byte(sequenceAnnotation)) == 1}
	if h.wrapped.Load() {
		u.bytes -= len(dataSectionHeader(0))
	}
	// The tag is the token in the byte order of a .NET GUID.
	token := u.message.LockToken[:]
	copy(token, partial.DeliveryTag)
	slices.Reverse(token[0:4])
	slices.Reverse(token[4:6])
	slices.Reverse(token[6:8])
	return u
}

// standIn is as much of an undecodable message as names it and lets it be answered.
func standIn(partial *amqp.Message) *azservicebus.ReceivedMessage {
	raw := &azservicebus.AMQPAnnotatedMessage{DeliveryAnnotations: map[any]any{fault{}: undecodableWords}}
	if p := partial.Properties; p != nil {
		raw.Properties = &azservicebus.AMQPAnnotatedMessageProperties{
			MessageID: p.MessageID, Subject: p.Subject, GroupID: p.GroupID, ReplyTo: p.ReplyTo, ReplyToGroupID: p.ReplyToGroupID,
		}
	}
	sequence, _ := partial.Annotations[sequenceAnnotation].(int64)
	enqueued, _ := partial.Annotations["x-opt-enqueued-time"].(time.Time)
	lockedUntil, _ := partial.Annotations["x-opt-locked-until"].(time.Time)
	return &azservicebus.ReceivedMessage{
		RawAMQPMessage: raw, SequenceNumber: &sequence, EnqueuedTime: &enqueued, LockedUntil: &lockedUntil,
		// The reason that a dead letter was given is among its properties, which are lost.
		DeadLetterReason: new("invalid"), DeadLetterErrorDescription: new(undecodableWords),
	}
}

func dataSectionHeader(size int) []byte {
	return binary.BigEndian.AppendUint32([]byte{0x00, 0x53, 0x75, 0xb0}, uint32(size))
}

// wrapNext has the link take its next message, if that has this size, for the
// content of one data section. go-amqp then does not look inside, and the link
// lives to settle it. A session needs this, because its lock ends with its link.
// Call it before the link has credit. At another size the link fails as before.
func (h *linkHook) wrapNext(size int) {
	if field := locate(h.Receiver, "msgBuf"); field.IsValid() {
		if buffer, ok := field.Addr().Interface().(linkBuffer); ok {
			buffer.Append(dataSectionHeader(size))
			h.wrapped.Store(true)
		}
	}
}

// unwrap decodes a message that came after wrapNext, as far as it can be.
func (h *linkHook) unwrap(message *amqp.Message) {
	if !h.wrapped.Swap(false) {
		return
	}
	content, rest := message.Data[0], message.Data[1:]
	message.Data = nil
	if message.UnmarshalBinary(content) != nil {
		message.DeliveryAnnotations = amqp.Annotations{fault{}: undecodableWords}
	}
	message.Data = append(message.Data, rest...)
}

// Undecodable reports whether m only stands in for a message that the SDK cannot read.
func Undecodable(m *azservicebus.ReceivedMessage) bool {
	return m.RawAMQPMessage.DeliveryAnnotations[fault{}] != nil
}

// Peek returns up to count messages from a sequence number on, and locks none.
// A message that the SDK cannot read comes as a stand-in, on a page of its own.
func Peek(ctx context.Context, receiver *azservicebus.Receiver, from int64, count int) ([]*azservicebus.ReceivedMessage, error) {
	bySDK := func(count int) ([]*azservicebus.ReceivedMessage, error) {
		return Bounded(ctx, stuckAfter, func() ([]*azservicebus.ReceivedMessage, error) {
			return receiver.PeekMessages(ctx, count, &azservicebus.PeekMessagesOptions{FromSequenceNumber: &from})
		})
	}
	messages, err := bySDK(count)
	if err == nil || ctx.Err() != nil || isBusy(err) {
		return messages, err
	}
	page, _ := Bounded(ctx, stuckAfter, func() ([][]byte, error) { return peekEncoded(ctx, receiver, from, count) }) // err says more
	for i, encoded := range page {
		var message amqp.Message
		if message.UnmarshalBinary(encoded) == nil && stripBadProperties(&message).DeliveryAnnotations[fault{}] == nil {
			continue
		}
		if i > 0 {
			return bySDK(i)
		}
		if m := standIn(&message); *m.SequenceNumber > 0 {
			return []*azservicebus.ReceivedMessage{m}, nil
		}
		break
	}
	return nil, err
}

// peekEncoded peeks on the receiver's management link, and decodes no message.
// It panics on an SDK that is built differently.
func peekEncoded(ctx context.Context, receiver *azservicebus.Receiver, from int64, count int) (page [][]byte, _ error) {
	link := locate(receiver, "amqpLinks", "RPCLink")
	if !link.IsValid() || link.IsNil() {
		return nil, errors.New("there is no management link")
	}
	request := &amqp.Message{
		ApplicationProperties: map[string]any{"operation": "com.microsoft:peek-message"},
		Value:                 map[string]any{"from-sequence-number": from, "message-count": int32(count)},
	}
	results := link.MethodByName("RPC").Call([]reflect.Value{reflect.ValueOf(ctx), reflect.ValueOf(request)})
	answer, ok := reach[*amqp.Message](results[0].Interface(), "Message")
	if err, _ := results[1].Interface().(error); err != nil || !ok {
		return nil, err
	}
	body, _ := answer.Value.(map[string]any)
	entries, _ := body["messages"].([]any)
	for _, entry := range entries {
		members, _ := entry.(map[string]any)
		encoded, _ := members["message"].([]byte)
		page = append(page, encoded)
	}
	return page, nil
}
