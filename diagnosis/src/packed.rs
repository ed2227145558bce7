//! Keeps many messages in little memory.

use std::marker::PhantomData;

use prost::Message;

/// A message kept in its wire form, which takes a fraction of the memory.
#[derive(Clone, Debug)]
pub(crate) struct Packed<T>(Box<[u8]>, PhantomData<T>);

impl<T: Message + Default> Packed<T> {
    pub(crate) fn new(message: &T) -> Self {
        Self(message.encode_to_vec().into(), PhantomData)
    }

    pub(crate) fn unpack(&self) -> T {
        T::decode(&*self.0).unwrap_or_default()
    }
}
