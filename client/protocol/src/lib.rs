//! Palisade's wire types and a blocking client.
